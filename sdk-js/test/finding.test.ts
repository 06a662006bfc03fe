import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { cp } from 'node:fs/promises'
import { type AddressInfo, connect, createServer } from 'node:net'
import { join } from 'node:path'
import { inspect } from 'node:util'
import { expect, onTestFinished, vi } from 'vitest'
import { Call } from '../src/core/call.js'
import * as sdk from '../src/index.js'
import { ConnectionConfig, Sandbox } from '../src/index.js'
import { failure, lay, run, same, test } from './support/fixtures.js'
import { faultyProxy } from './support/proxy.js'
import { REPO } from './support/server.js'

const {
  SANDLOT_URL: apiUrl = '',
  SANDLOT_API_KEY: apiKey = '',
  SHARED_DATA_DIR: dataDir = '',
} = process.env

function found(variables: Record<string, string>, opts?: sdk.ConnectionOpts) {
  const unset = {
    SANDLOT_URL: '',
    SANDLOT_API_KEY: '',
    SANDLOT_DATA_DIR: '',
    SANDLOT_CONFIG: '/dev/null',
  }
  for (const [name, value] of Object.entries({ ...unset, ...variables })) vi.stubEnv(name, value)
  const config = new ConnectionConfig(opts)
  return [config.apiUrl, config.apiKey]
}

test('the local server is found by its folder, or by a settings file', async ({ folder }) => {
  expect(found({ SANDLOT_DATA_DIR: dataDir })).toEqual([apiUrl, apiKey])
  expect(found({ SANDLOT_DATA_DIR: dataDir, SANDLOT_URL: `${apiUrl}/` })).toEqual([apiUrl, apiKey])
  await lay(folder, {
    good: Buffer.from(`\ufeffdata-dir = '${dataDir}'\r\n`, 'utf16le'),
    bad: 'data_dir = /x',
  })
  expect(found({ SANDLOT_CONFIG: join(folder, 'good') })).toEqual([apiUrl, apiKey])
  expect(() => found({ SANDLOT_CONFIG: join(folder, 'bad') })).toThrow(/cannot read .*bad, line 1/)
})

test('a stored key goes only to its own server, while that holds its folder', async ({
  folder,
}) => {
  await lay(folder, {
    'sandlot/login.json': JSON.stringify({ url: 'https://saved.test', api_key: 'saved' }),
  })
  const login = { XDG_CONFIG_HOME: folder }
  expect(found(login)).toEqual(['https://saved.test', 'saved'])
  expect(found({ ...login, SANDLOT_DATA_DIR: dataDir })).toEqual([apiUrl, apiKey])
  expect(() =>
    found({ ...login, SANDLOT_DATA_DIR: dataDir }, { apiUrl: 'https://other.test' }),
  ).toThrow('no API key')
  for (const name of ['url', 'api-key']) await cp(join(dataDir, name), join(folder, name))
  expect(() => found({ SANDLOT_DATA_DIR: folder })).toThrow('not running')
  expect(() => found({ SANDLOT_DATA_DIR: folder }, { apiUrl })).toThrow('no API key')

  const bound = new sdk.Sandlot({ apiUrl, apiKey })
  expect(
    (await failure(bound.Sandbox.kill('abc', { apiUrl: 'http://127.0.0.1:1' }))).message,
  ).toContain('no API key')
})

test("E2B's cloud and what is not a URL are refused", () => {
  for (const apiUrl of [
    'https://api.e2b.app',
    'https://E2B.dev.',
    'localhost:8700',
    'http://a:b@c',
    'http://a?b',
  ]) {
    expect(() => new ConnectionConfig({ apiUrl })).toThrow(sdk.ConfigurationError)
  }
})

test('no error or printed object shows a credential', async ({ create }) => {
  for (const apiUrl of ['me:hunter2@localhost:1', 'http://me:hunter2/x@localhost']) {
    expect(inspect(await failure(Sandbox.kill('abc', { apiUrl })))).not.toContain('hunter2')
  }
  const proxy = 'http://me:hunter2@127.0.0.1:1'
  const client = new sdk.Sandlot({ apiKey: 'hunter2', proxy })
  const sandbox = await create({ httpVersion: '1.1' })
  await using handle = await sandbox.commands.run('sleep 100', { background: true })
  const objects = [
    ...[client, client.Sandbox.list(), handle, await Call.to({ proxy }, 'any')],
    new sdk.Volume('id', 'name', 'hunter2', undefined, undefined, proxy),
  ]
  expect(inspect(objects, { depth: 12 })).not.toMatch(/hunter2|x-access-token/)
})

test('root starts the local server through the sandlot command', async ({ folder }) => {
  const python = join(REPO, '.venv/bin/python')
  const plant = 'import sys, pathlib, tests.harness as h; h.plant_seed(pathlib.Path(sys.argv[1]))'
  await run(REPO, [python, '-c', plant, folder])
  expect(() =>
    found({ SANDLOT_DATA_DIR: folder, SANDLOT_PORT: '0', SANDLOT_POOL_SIZE: '0', PATH: folder }),
  ).toThrow()
  expect((await failure(Sandbox.kill('abc'))).hint).toContain(`start --data-dir='${folder}'`)
  vi.stubEnv('PATH', `${join(REPO, '.venv/bin')}:/usr/sbin:/usr/bin`)
  try {
    expect(await Promise.all([Sandbox.kill('abc'), Sandbox.kill('abc')])).toEqual([false, false])
  } finally {
    await run(folder, ['sandlot', 'stop'])
  }
  expect(() => new ConnectionConfig()).toThrow('not running')
})

test("a client's options reach all of its classes, and API headers only the control plane", async ({
  unique: name,
}) => {
  using proxy = await faultyProxy()
  const client = new sdk.E2B({
    ...proxy.opts,
    headers: { 'X-All': '1' },
    apiHeaders: { 'X-Api': '1' },
  })
  await using sandbox = await client.Sandbox.create({ headers: { 'X-Call': '1' } })
  await sandbox.files.write('f', '')
  await Promise.all([
    client.Volume.list(),
    client.Secret.exists(name),
    client.Template.exists(name),
  ])
  const sent = proxy.requests.map((each) =>
    each
      .match(/x-(all|api|call)(?=:)/g)
      ?.sort()
      .join(),
  )
  expect(sent).toEqual([
    'x-all,x-api,x-call',
    'x-all,x-call',
    ...Array<string>(3).fill('x-all,x-api'),
  ])
  expect(sandbox).toBeInstanceOf(Sandbox)
})

async function listening(command: (port: number) => Promise<string> | string, cwd: string) {
  const probe = createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = probe.address() as AddressInfo
  probe.close()
  const [program = '', ...args] = (await command(port)).split(' ')
  const { pid = 0 } = spawn(program, args, { cwd, stdio: 'ignore', detached: true })
  onTestFinished(() => void process.kill(-pid, 'SIGKILL'))
  await vi.waitFor(async () => {
    const socket = connect(port, '127.0.0.1')
    await once(socket, 'connect')
    socket.destroy()
  }, 10_000)
  return `127.0.0.1:${port}`
}

test('calls get through real HTTP and SOCKS5 proxies', async ({ create, folder }) => {
  const http = await listening(async (port) => {
    await lay(folder, { conf: `Port ${port}\nListen 127.0.0.1\nBasicAuth me secret\n` })
    return 'tinyproxy -d -c conf'
  }, folder)
  const socks = await listening(
    (port) => `microsocks -i 127.0.0.1 -p ${port} -u me -P secret`,
    folder,
  )
  const content = randomBytes(2 << 20)
  for (const proxy of [`http://me:secret@${http}`, `socks5h://me:secret@${socks}`]) {
    const sandbox = await create({ proxy, retries: 0 })
    await sandbox.files.write('f', content)
    expect(same((await sandbox.commands.run('cat f', { text: false })).stdout, content)).toBe(true)
    const error = await failure(create({ proxy: proxy.replace('secret', 'hunter2') }))
    expect(`${error.message} ${error.hint}`).toMatch(/proxy/)
    expect(error.message).not.toContain('hunter2')
  }
})

test('TLS needs a certificate that Node trusts', async ({ folder }) => {
  const certify =
    'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem'
  await run(folder, certify.split(' '))
  const front = await listening(
    (port) =>
      `socat OPENSSL-LISTEN:${port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0 TCP:${new URL(apiUrl).host}`,
    folder,
  )
  expect((await failure(Sandbox.create({ apiUrl: `https://${front}` }))).hint).toContain(
    'NODE_EXTRA_CA_CERTS',
  )
  const program = `require('${REPO}sdk-js').Sandbox.create().then((s) => s.commands.run('echo hi', { onStdout: console.log }).finally(() => s.kill()))`
  const variables = { SANDLOT_URL: `https://${front}`, NODE_EXTRA_CA_CERTS: 'cert.pem' }
  expect(await run(folder, [process.execPath, '-e', program], variables)).toBe('hi\n\n')
})
