import { randomBytes } from 'node:crypto'
import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { Sandbox } from '../src/index.js'
import { all, failure, same, sh, test } from './support/fixtures.js'
import { answer, faultyProxy } from './support/proxy.js'
import { startServer } from './support/server.js'

const BIG = randomBytes(6 << 20)
const LOST = {} // the server acts, and its answer never comes
const COUNTED = Array.from({ length: 300_000 }, (_, n) => `${n + 1}\n`).join('')

test('gRPC that does not get through gives way to Connect', async ({ create }) => {
  using proxy = await faultyProxy()
  const said: string[] = []
  const sandbox = await create({
    ...proxy.opts,
    logger: { info: (line: string) => said.push(line) },
  })
  expect([await sh(sandbox, 'echo a'), await sh(sandbox, 'echo b')]).toEqual(['a\n', 'b\n'])
  expect(said).toEqual([expect.stringContaining('using Connect')])
})

test('a call whose answer is lost takes effect once', async ({ unique: name }) => {
  using proxy = await faultyProxy()
  let count = 0
  proxy.otherwise = () => (count++ % 2 ? undefined : LOST)
  const { Sandbox, Secret, Volume } = new sdk.Sandlot(proxy.opts)
  const sandbox = await Sandbox.create({ metadata: { name } })
  expect(await all(Sandbox.list({ query: { metadata: { name } } }))).toHaveLength(1)
  await sh(sandbox, 'echo once >>log')
  const cat = await sandbox.commands.run('cat >>log', { background: true, stdin: true })
  await cat.sendStdin('input\n')
  await cat.closeStdin()
  await cat.wait()
  await sandbox.files.rename('log', 'moved')
  expect(await sandbox.files.read('moved')).toBe('once\ninput\n')
  expect([await sandbox.pause(), await sandbox.kill()]).toEqual([true, true])
  await Secret.create(name, 'a')
  expect([(await Secret.update(name, 'b')).version, await Secret.destroy(name)]).toEqual([2, true])
  const volume = await Volume.create(name)
  await volume.makeDir('d')
  await volume.remove('d')
  expect(await Volume.destroy(name)).toBe(true)
  expect(proxy.spoiled).toBeGreaterThan(15)
})

test('output, downloads and watches go on at the next byte or event', async ({ create }) => {
  using proxy = await faultyProxy()
  const sandbox = await create(proxy.opts)
  await sandbox.files.write('big', BIG)
  proxy.otherwise = () => ({ at: 400_001 })
  expect((await sh(sandbox, 'seq 300000')) === COUNTED).toBe(true)
  expect(same(await sandbox.files.read('big', { format: 'bytes', gzip: true }), BIG)).toBe(true)
  expect(proxy.spoiled).toBeGreaterThan(15)

  const watch = await sandbox.files.watchDir('.')
  proxy.faults.push(LOST, LOST, LOST)
  await sh(sandbox, 'mkdir a; sleep 0.1; mkdir b; sleep 0.1; mkdir c')
  const names = []
  for await (const { name } of watch) if (names.push(name) === 3) break
  expect(names).toEqual(['a', 'b', 'c'])
})

test('a file that changes while its stream is broken is an error, not a mixture', async ({
  create,
}) => {
  using proxy = await faultyProxy()
  const sandbox = await create(proxy.opts)
  await sandbox.files.write('big', BIG)
  proxy.faults.push({ at: 1 << 20, stall: true })
  const stream = await sandbox.files.read('big', { format: 'stream' })
  await sandbox.files.write('big', randomBytes(BIG.length))
  expect(await failure(all(stream))).toMatchObject({ name: 'FilesystemError', code: 'aborted' })
})

test('a broken upload starts again if it can, and otherwise keeps the old file', async ({
  create,
}) => {
  using proxy = await faultyProxy()
  const { files } = await create(proxy.opts)
  for (const data of [BIG, new Blob([BIG])]) {
    proxy.faults.push({ side: 'request', at: 100_000 }, { side: 'request', at: 5 << 20 })
    await files.write('f', data)
    expect(same(await files.read('f', { format: 'bytes' }), BIG)).toBe(true)
  }
  proxy.faults.push({ side: 'request', at: 5 << 20 })
  const error = await failure(files.write('f', new Blob([BIG, 'more']).stream()))
  expect(error.hint).toContain('cannot be sent twice')
  expect((await files.getInfo('f')).size).toBe(BIG.length)
})

test('a cell runs once, and its callback gets nothing twice', async ({ create }) => {
  using proxy = await faultyProxy()
  const sandbox = await create(proxy.opts)
  await sandbox.runCode('runs = 0')
  proxy.faults.push({ at: 30_000, stall: true })
  let printed = ''
  const code = "runs += 1\nfor n in range(5): print(str(n) * 10000, end='', flush=True)\nruns"
  const { text } = await sandbox.runCode(code, { onStdout: ({ line }) => (printed += line) })
  expect([text, printed, proxy.spoiled]).toEqual([
    '1',
    [...'01234'].map((n) => n.repeat(10000)).join(''),
    1,
  ])
})

test('busy answers are retried as asked, and then explained', async () => {
  using proxy = await faultyProxy()
  const list = (opts?: sdk.ConnectionOpts) => Sandbox.list({ ...proxy.opts, ...opts }).nextItems()
  proxy.faults.push(answer(429), answer(502), answer(503), answer(504))
  await list()
  expect(new Set(proxy.requests.map((each) => /idempotency-key: \S+/.exec(each)?.[0])).size).toBe(1)

  proxy.faults.push(answer(503), answer(503))
  expect(await failure(list({ retries: 1 }))).toBeInstanceOf(sdk.ServiceBusyError)
  proxy.faults.push(answer(429, 'retry-after: 120'))
  expect(await failure(list())).toBeInstanceOf(sdk.RateLimitError)
  proxy.faults.push(answer(429, 'retry-after: 30'))
  expect(await failure(list({ signal: AbortSignal.timeout(100) }))).toBeInstanceOf(DOMException)
  proxy.faults.push({ stall: true })
  expect((await failure(list({ requestTimeoutMs: 200 }))).hint).toContain('requestTimeoutMs')
  for (const status of [404, 200]) {
    proxy.faults.push(answer(status))
    expect(await failure(Sandbox.kill('abc', proxy.opts))).toMatchObject({ code: 'bad_response' })
  }
})

test('a server that has never answered is given up on quickly', async () => {
  const warnings: unknown[] = []
  const error = await failure(
    Sandbox.create({
      apiUrl: 'http://127.0.0.1:1',
      logger: { warn: (line) => warnings.push(line) },
    }),
  )
  expect([error.name, warnings.length]).toEqual(['SandboxUnreachableError', 2])
})

test('commands, by either protocol, and a cell go on through a crash of the server', async () => {
  const server = await startServer({ pool_size: 0, grpc_port: 0 })
  try {
    const sandbox = await Sandbox.create({ ...server.opts, retries: 30 })
    const plain = await Sandbox.connect(sandbox.sandboxId, {
      ...server.opts,
      retries: 30,
      httpVersion: '1.1',
    })
    const waiting = 'seq 150000; until [ -e go ]; do sleep 0.05; done'
    const handles = await Promise.all(
      [sandbox, plain].map((each) =>
        each.commands.run(`${waiting}; seq 150001 300000`, { background: true }),
      ),
    )
    let began = false
    const cell = sandbox.runCode('echo a; until [ -e go ]; do sleep 0.05; done; echo b', {
      language: 'bash',
      onStdout: () => (began = true),
    })
    await expect.poll(() => began).toBe(true)
    await Promise.all([server.crashAndRestart(), expect.poll(() => sandbox.isRunning()).toBe(true)])
    await plain.files.write('go', '')
    for (const handle of handles) expect((await handle.wait()).stdout === COUNTED).toBe(true)
    expect((await cell).logs.stdout.join('')).toBe('a\nb\n')
  } finally {
    await server.stop()
  }
})
