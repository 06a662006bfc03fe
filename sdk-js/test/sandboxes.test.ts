import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { get, type IncomingMessage } from 'node:http'
import { connect } from 'node:net'
import { buffer, text } from 'node:stream/consumers'
import { inspect } from 'node:util'
import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { Sandbox } from '../src/index.js'
import { all, failure, same, sh, test } from './support/fixtures.js'

test('a sandbox is made, described, resized and killed', async () => {
  let id
  {
    await using sandbox = await Sandbox.create('base', {
      timeoutMs: 50_000,
      cpuCount: 1,
      memoryMB: 256,
      envs: { A: 'b' },
    })
    id = sandbox.sandboxId
    const info = await sandbox.getInfo()
    expect(info).toMatchObject({
      sandboxId: id,
      name: 'base',
      state: 'running',
      cpuCount: 1,
      memoryMB: 256,
    })
    expect(Math.round((+info.endAt - +info.startedAt) / 1000)).toBe(50)
    await sandbox.resize({ memoryMB: 512 })
    await Sandbox.setTimeout(id, 900_000)
    const later = await Sandbox.getInfo(id)
    expect([later.memoryMB, +later.endAt - Date.now() > 800_000]).toEqual([512, true])
    expect(await sh(await Sandbox.connect(id), 'echo $A')).toBe('b\n')
    expect((await sandbox.getLogs({ start: new Date(0) }))[0]?.timestamp).toBeInstanceOf(Date)
    await expect
      .poll(() => sandbox.getMetrics())
      .toMatchObject([{ cpuCount: 1, timestamp: expect.any(Date) as Date }])
    expect(await sandbox.isRunning()).toBe(true)
  }
  expect(await Sandbox.kill(id)).toBe(false)
  expect(await failure(Sandbox.connect(id))).toMatchObject({
    name: 'SandboxNotFoundError',
    sandboxId: id,
  })
})

test('a list is filtered and paged', async ({ create, unique: name }) => {
  const metadata = { 'k&=%': `${name} é&=%25` }
  const ids = [(await create({ metadata })).sandboxId, (await create({ metadata })).sandboxId]
  const query = {
    metadata,
    state: ['running', 'paused'] as sdk.SandboxState[],
    startedAfter: new Date(0),
    template: 'base',
  }
  const pages = Sandbox.list({ query, limit: 1, order: 'asc' })
  expect([(await pages.nextItems())[0]?.sandboxId, pages.hasNext]).toEqual([ids[0], true])
  expect(
    await all(Sandbox.list({ query, order: 'asc', nextToken: pages.nextToken })),
  ).toMatchObject([{ sandboxId: ids[1], metadata }])
  await all(pages)
  expect(await failure(pages.nextItems())).toMatchObject({ code: 'closed' })
})

test('an idempotency key gives the same sandbox', async ({ create, unique: name }) => {
  const [one, other] = [
    await create({ idempotencyKey: name }),
    await create({ idempotencyKey: name }),
  ]
  expect(other.sandboxId).toBe(one.sandboxId)
})

test('what cannot be honoured, or is misspelt where that would matter, is refused', async () => {
  const cases: [object, string][] = [
    [{ mcp: { duckduckgo: {} } }, 'unsupported'],
    [{ iam: { tokens: {} } }, 'unsupported'],
    [{ debug: true }, 'unsupported'],
    [{ template: 'missing' }, 'template_not_found'],
    [{ volumeMounts: { '/v': 'missing' } }, 'volume_not_found'],
    [{ apiKey: 'wrong' }, 'unauthenticated'],
    ...[
      { timeoutMs: NaN },
      { memoryMB: NaN },
      { network: { allowPublicTrafic: false } },
      { network: { denyOut: '0.0.0.0/0' } },
      { network: { denyOut: async () => [] } },
      { network: { rules: { 'a.test': [{ transform: async () => ({}) }] } } },
      { lifecycle: { onTimeOut: 'pause' } },
      { lifecycle: { autoResume: true } },
      { volumeMounts: { '/v': { volume: 'v', readonly: true } } },
      { volumeMounts: { '/v': { name: 'v', readOnly: true } } },
      { volumeMounts: { '/v': null } },
      { retries: -1 },
      { headers: { host: 'x' } },
    ].map((opts): [object, string] => [opts, 'invalid_argument']),
  ]
  for (const [opts, code] of cases) {
    expect([opts, await failure(Sandbox.create(opts))]).toMatchObject([
      opts,
      { code, operation: 'Sandbox.create' },
    ])
  }
  for (const id of ['', '..', undefined as never]) {
    expect(await failure(Sandbox.kill(id))).toBeInstanceOf(sdk.InvalidArgumentError)
  }
})

test('printing a sandbox or its parts shows no credential', async ({ sandbox }) => {
  const parts = [
    sandbox,
    { ...sandbox },
    sandbox.connectionConfig,
    Sandbox.list({ apiKey: process.env.SANDLOT_API_KEY }),
  ]
  const shown = inspect(parts, { depth: null }) + JSON.stringify(parts)
  expect(shown).toContain(sandbox.sandboxId)
  for (const secret of [process.env.SANDLOT_API_KEY, sandbox.trafficAccessToken])
    expect(shown).not.toContain(secret)
})

test('a pause stops a wait, and the same handle goes on after the resume', async ({ create }) => {
  const sandbox = await create({ lifecycle: { onTimeout: 'pause', pausedRetentionMs: 3600_000 } })
  const handle = await sandbox.commands.run('cat', { background: true, stdin: true })
  expect([await sandbox.pause({ hibernate: true }), await sandbox.betaPause()]).toEqual([
    true,
    false,
  ])
  expect(await failure(handle.wait())).toMatchObject({
    name: 'SandboxNotRunningError',
    code: 'sandbox_paused',
  })
  expect(await sandbox.isRunning()).toBe(false)
  expect(await sandbox.getInfo()).toMatchObject({
    ...{ state: 'paused', pauseState: 'hibernated', pausedExpiresAt: expect.any(Date) as Date },
    lifecycle: { onTimeout: 'pause', pausedRetentionMs: 3600_000 },
  })
  await sandbox.setPausedRetention(null)
  expect((await sandbox.getInfo()).pausedExpiresAt).toBeUndefined()
  await sandbox.connect()
  await handle.sendStdin('again')
  await expect.poll(() => handle.stdout).toBe('again')

  await sandbox.pause()
  await sandbox.connect({ onResume: { action: 'reboot', memoryMB: 300 } })
  expect([await sandbox.commands.list(), (await sandbox.getInfo()).memoryMB]).toEqual([[], 300])
})

test('a call wakes a sandbox with auto-resume, and a handle does not', async ({ create }) => {
  const sandbox = await create({ lifecycle: { onTimeout: 'pause', autoResume: true } })
  await using handle = await sandbox.commands.run('sleep 100', { background: true })
  await sandbox.pause()
  expect(await failure(handle.wait())).toMatchObject({ code: 'sandbox_paused' })
  expect((await sandbox.getInfo()).state).toBe('paused')
  expect(await sh(sandbox, 'echo up')).toBe('up\n')
})

test('snapshots, rollback and forks, under a command that goes on', async ({
  sandbox,
  unique: name,
}) => {
  const handle = await sandbox.commands.run('cat', { background: true, stdin: true })
  const snapshot = await sandbox.createSnapshot({ name })
  const [fork] = await sandbox.fork({ mode: 'filesystem' })
  expect(await (fork as Sandbox).kill()).toBe(true)
  await handle.sendStdin('after')
  await handle.closeStdin()
  expect((await handle.wait()).stdout).toBe('after')
  await sandbox.files.write('mistake', '')
  await sandbox.rollback(snapshot)
  expect([await sandbox.files.exists('mistake'), await sandbox.commands.list()]).toMatchObject([
    false,
    [{ pid: handle.pid }],
  ])
  expect(await all(sandbox.listSnapshots())).toEqual([snapshot])
  expect([await Sandbox.deleteSnapshot(name), await Sandbox.deleteSnapshot(snapshot)]).toEqual([
    true,
    false,
  ])
  expect(await failure(sandbox.rollback(name))).toMatchObject({ code: 'snapshot_not_found' })
})

test('a network policy is resolved, read back, logged and replaced', async ({ create }) => {
  const headers = { 'X-Key': 'value' }
  const sandbox = await create({
    network: {
      rules: new Map([['api.test', [{ transform: () => ({ headers }) }]]]),
      allowOut: ({ rules }) => [...rules.keys()],
      denyOut: ({ allTraffic }) => [allTraffic],
    },
  })
  expect((await sandbox.getInfo()).network).toMatchObject({
    allowOut: ['api.test'],
    denyOut: [sdk.ALL_TRAFFIC],
    rules: { 'api.test': [{ transform: { headers } }] },
  })
  await sh(sandbox, 'getent hosts denied.test || true')
  expect((await sandbox.getEgressLog())[0]).toMatchObject({
    name: 'denied.test',
    verdict: 'denied',
    protocol: 'dns',
  })
  await sandbox.updateNetwork({ allowInternetAccess: false })
  expect(await sandbox.getInfo()).toMatchObject({ allowInternetAccess: false })
})

test('a private port opens by its signed link, and by nothing less', async ({ create }) => {
  const sandbox = await create({ network: { allowPublicTraffic: false } })
  await sandbox.files.write('a b', 'served')
  await (
    await sandbox.commands.run('python -m http.server 8000', { background: true })
  ).disconnect()
  const link = new URL(sandbox.getUrl(8000, { path: '/a b?x=1' }))
  const open = async (path?: string, cookie = '') => {
    const request = get({
      host: '127.0.0.1',
      port: link.port,
      path,
      headers: { host: link.host, cookie },
    })
    const [response] = (await once(request, 'response')) as [IncomingMessage]
    return { ...response.headers, status: response.statusCode, body: await text(response) }
  }
  expect(link.host).toBe(sandbox.getHost(8000))
  const { location, 'set-cookie': cookies } = await open(link.pathname + link.search)
  expect(location).toBe('/a%20b?x=1')
  await expect
    .poll(() => open(location, cookies?.[0]?.split(';')[0]))
    .toMatchObject({ body: 'served' })
  expect((await open(location)).status).toBe(403)
})

test('a forwarded port carries both ways, with a half-close', async ({ sandbox }) => {
  const echo = `require('net').createServer({allowHalfOpen: true}, (s) => s.pipe(s)).listen(7000, () => console.log('up'))`
  await using server = await sandbox.commands.run(['node', '-e', echo], { background: true })
  await expect.poll(() => server.stdout).toBe('up\n')
  await using forward = await sandbox.forward(7000)
  const sent = randomBytes(20 << 20)
  expect(same(await buffer(connect(forward.port, forward.host).end(sent)), sent)).toBe(true)
  expect(await failure(sandbox.forward(7000, { localPort: forward.port }))).toMatchObject({
    code: 'invalid_argument',
  })

  const open = connect(forward.port, forward.host)
  open.write('x')
  await once(open, 'data')
  const ending = failure(buffer(open))
  await forward.close()
  expect(await ending).toMatchObject({ code: 'ECONNRESET' })

  const errors: Error[] = []
  await using nowhere = await sandbox.forward(7001, {
    onError(error) {
      errors.push(error)
      throw new Error('which must not end the program')
    },
  })
  expect(await failure(buffer(connect(nowhere.port, nowhere.host)))).toMatchObject({
    code: 'ECONNRESET',
  })
  expect(errors).toMatchObject([
    { operation: 'Sandbox.forward', message: expect.stringContaining('7001') as string },
  ])
})
