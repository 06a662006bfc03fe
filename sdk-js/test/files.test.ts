import { randomBytes } from 'node:crypto'
import { createReadStream, openAsBlob } from 'node:fs'
import { join } from 'node:path'
import { PassThrough } from 'node:stream'
import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { all, failure, lay, same, sh, test } from './support/fixtures.js'

const BIG = randomBytes((3 << 20) + 5)

test.for([false, true])(
  'each kind of data is written and read whole, gzip %s',
  async (gzip, { sandbox: { files }, folder }) => {
    for (const content of [BIG.subarray(3, 9), BIG]) {
      await lay(folder, { content })
      const local = join(folder, 'content')
      const kinds = [
        content,
        new Uint8Array(content).buffer,
        await openAsBlob(local),
        new Blob([content]).stream(),
        createReadStream(local),
      ]
      for (const [path, data] of Object.entries(kinds)) {
        await files.write(path, data, { gzip })
        const bytes = await files.read(path, { format: 'bytes', gzip })
        expect([same(bytes, content), bytes.buffer.byteLength]).toEqual([true, content.length])
      }
    }
    expect(
      same(Buffer.concat(await all(await files.read('0', { format: 'stream', gzip }))), BIG),
    ).toBe(true)
    expect((await files.read('0', { format: 'blob', gzip })).size).toBe(BIG.length)
    await files.write('empty', '', { gzip })
    expect(await files.read('empty', { gzip })).toBe('')
  },
)

test('many files share requests, and awkward names survive', async ({ sandbox: { files } }) => {
  const names = [
    'a b',
    'é/ü',
    '100%22',
    'q"uote',
    'line\nbreak',
    'a+b&c=#?',
    ...Array.from({ length: 1100 }, (_, n) => `many/${n}`),
  ]
  const entries = [...names.map((path) => ({ path, data: path })), { path: 'big', data: BIG }]
  const written = await files.write(entries, { metadata: { Kind: 'test' } })
  expect(written.map((each) => each.path)).toEqual(entries.map(({ path }) => `/home/user/${path}`))
  for (const name of names.slice(0, 7)) expect(await files.read(name)).toBe(name)
  expect((await files.getInfo('a b')).metadata).toEqual({ kind: 'test' })
  expect(await files.writeFiles([])).toEqual([])
})

test('entries are listed, described, moved and removed', async ({ sandbox }) => {
  const { files } = sandbox
  expect([await files.makeDir('d/e'), await files.makeDir('d/e')]).toEqual([true, false])
  await files.write('d/e/f', 'four', { user: 'user' })
  await sh(sandbox, 'ln -s e d/link; touch -d 2020-01-02T03:04:05.5Z d/e/f')
  expect(await files.list('d', { depth: 2 })).toMatchObject([
    { name: 'e', type: sdk.FileType.DIR },
    {
      name: 'f',
      type: 'file',
      size: 4,
      mode: 0o644,
      owner: 'user',
      modifiedTime: new Date('2020-01-02T03:04:05.5Z'),
    },
    { name: 'link', type: 'symlink', symlinkTarget: '/home/user/d/e', symlinkTargetType: 'dir' },
  ])
  expect((await files.rename('d/e/f', 'g/h')).path).toBe('/home/user/g/h')
  await files.remove('d')
  expect([await files.exists('d'), await files.exists('g/h')]).toEqual([false, true])
  expect(await files.changes('g')).toContainEqual({
    path: '/home/user/g/h',
    kind: 'added',
    type: 'file',
  })
})

test("failures have E2B's classes, and are all FilesystemErrors", async ({
  sandbox: { files },
}) => {
  const cases = [
    [files.read('missing'), sdk.FileNotFoundError, 'file_not_found', 'files.read'],
    [files.getInfo('missing'), sdk.FileNotFoundError, 'file_not_found', 'files.getInfo'],
    [files.write('/tmp', BIG), sdk.InvalidArgumentError, 'invalid_argument', 'files.write'],
    [files.write('a', null as never), sdk.InvalidArgumentError, 'invalid_argument', 'files.write'],
    [
      files.write('a', '', { metadata: { a: 'é' } }),
      sdk.InvalidArgumentError,
      'invalid_argument',
      'files.write',
    ],
    [files.list('.', { depth: 0 }), sdk.InvalidArgumentError, 'invalid_argument', 'files.list'],
    [
      files.remove(undefined as never),
      sdk.InvalidArgumentError,
      'invalid_argument',
      'files.remove',
    ],
    [files.remove('/proc/version'), sdk.FilesystemError, 'permission_denied', 'files.remove'],
  ] as const
  const errors = await Promise.all(cases.map(([work]) => failure(work)))
  for (const [index, [, kind, code, operation]] of cases.entries()) {
    expect(errors[index]).toBeInstanceOf(sdk.FilesystemError)
    expect(errors[index]).toMatchObject({ name: kind.name, code, operation })
  }
})

test('an upload that fails or is aborted leaves the old file, and closes its source', async ({
  sandbox: { files },
}) => {
  await files.write('f', 'old')
  const mine = new Error('mine')
  const controller = new AbortController()
  async function* source(then: () => Promise<unknown>) {
    yield BIG
    await then()
  }
  const hanging = () => (controller.abort(mine), new Promise(() => {}))
  expect(
    await failure(
      files.write(
        'f',
        source(() => Promise.reject(mine)),
      ),
    ),
  ).toBe(mine)
  expect(
    await failure(
      files.write(
        'f',
        source(() => Promise.reject(mine)),
        { gzip: true },
      ),
    ),
  ).toBe(mine)
  expect(await failure(files.write('f', source(hanging), { signal: controller.signal }))).toBe(mine)
  expect(await files.read('f')).toBe('old')

  let cancelled = false
  const endless = new ReadableStream({
    pull: (out) => out.enqueue(BIG),
    cancel: () => void (cancelled = true),
  })
  expect(await failure(files.write('/tmp', endless))).toBeInstanceOf(sdk.InvalidArgumentError)
  await expect.poll(() => cancelled).toBe(true)
})

test.for([false, true])(
  'a source may refill its buffer, gzip %s',
  async (gzip, { sandbox: { files } }) => {
    const buffer = Buffer.alloc(4096)
    async function* source() {
      for (let at = 0; at < BIG.length; at += buffer.length) {
        yield await Promise.resolve(buffer.subarray(0, BIG.copy(buffer, 0, at)))
      }
    }
    await files.write('f', source(), { gzip })
    expect(same(await files.read('f', { format: 'bytes' }), BIG)).toBe(true)
  },
)

test('a stream that fails before its turn fails the call, and the rest are closed', async ({
  sandbox: { files },
  folder,
}) => {
  const [missing, later] = [createReadStream(join(folder, 'missing')), new PassThrough()]
  const entries = [BIG, missing, later].map((data) => ({ path: 'f', data }))
  expect(await failure(files.write(entries))).toMatchObject({ code: 'ENOENT' })
  expect(later.destroyed).toBe(true)
})

test('a slow source is not taken for a silent server', async ({ sandbox: { files } }) => {
  async function* slow() {
    yield BIG
    await new Promise((resolve) => setTimeout(resolve, 1300))
    yield 'end'
  }
  await files.write('f', slow(), { requestTimeoutMs: 1000 })
  expect((await files.getInfo('f')).size).toBe(BIG.length + 3)
})

test('a stream can be cancelled or aborted', async ({ sandbox }) => {
  await sh(sandbox, 'truncate -s 200M big')
  const reader = (await sandbox.files.read('big', { format: 'stream' })).getReader()
  expect((await reader.read()).done).toBe(false)
  await reader.cancel()
  const controller = new AbortController()
  const stream = await sandbox.files.read('big', { format: 'stream', signal: controller.signal })
  controller.abort()
  expect(await failure(all(stream))).toMatchObject({ name: 'AbortError' })
})

test('a watch calls back, and may be stopped from its callback', async ({ sandbox: { files } }) => {
  const seen: unknown[] = []
  const watch: sdk.WatchHandle = await files.watchDir(
    '.',
    async ({ name, type, entry }) => {
      seen.push([name, type, entry?.type])
      await watch.stop()
    },
    { includeEntry: true, onExit: (...given) => seen.push(given) },
  )
  await files.makeDir('a')
  await expect.poll(() => seen).toEqual([['a', sdk.FilesystemEventType.CREATE, 'dir'], []])
})

test('a watch is iterated, and ends at its timeout or signal', async ({ sandbox: { files } }) => {
  await files.makeDir('a')
  const watch = await files.watchDir('.', { recursive: true })
  await files.makeDir('a/b')
  let first
  for await (first of watch) break
  expect(first).toMatchObject({ name: 'a/b', type: 'create' })
  expect(await failure(all(await files.watchDir('.', { timeoutMs: 50 })))).toBeInstanceOf(
    sdk.TimeoutError,
  )
  const controller = new AbortController()
  const aborted = await files.watchDir('.', { signal: controller.signal })
  controller.abort()
  expect(await failure(all(aborted))).toMatchObject({ name: 'AbortError' })
  expect(await failure(files.watchDir('missing'))).toBeInstanceOf(sdk.FileNotFoundError)
})

test('a watch ends at its timeout though nobody reads it, and ends all its loops', async ({
  sandbox,
}) => {
  const exits: unknown[] = []
  await sandbox.files.watchDir('.', { timeoutMs: 300, onExit: (error) => exits.push(error) })
  await sh(sandbox, 'mkdir {1..50}')
  await expect.poll(() => exits).toEqual([expect.any(sdk.TimeoutError)])
  const watch = await sandbox.files.watchDir('.')
  expect(await Promise.all([all(watch), all(watch), watch.stop()])).toEqual([[], [], undefined])
})

test('signed URLs open one file, until they expire', async ({ sandbox }) => {
  const body = new FormData()
  body.set('file', new Blob(['posted']))
  await fetch(await sandbox.uploadUrl('a b', { user: 'root' }), { method: 'POST', body })
  const url = await sandbox.downloadUrl('/root/a b', { useSignatureExpiration: 60 })
  expect(await (await fetch(url)).text()).toBe('posted')
  expect(
    (await fetch(await sandbox.downloadUrl('/root/a b', { useSignatureExpiration: -5 }))).status,
  ).toBe(401)
})
