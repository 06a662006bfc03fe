import { randomBytes } from 'node:crypto'
import { chmod, link, readdir, readFile, symlink, utimes } from 'node:fs/promises'
import { join } from 'node:path'
import type { HeaderData } from 'tar/header'
import { expect } from 'vitest'
import { headerOf, paddingAfter } from '../src/files/packing.js'
import type { Sandbox, TransferProgress } from '../src/index.js'
import { failure, lay, run, sh, test } from './support/fixtures.js'

const DESCRIBE = `find . -mindepth 1 \\( -type l -printf '%p %l\\n' -o -printf '%p %y %m %Ts\\n' \\) | LC_ALL=C sort; cat big | cksum`

test('a folder goes in and comes out the same', async ({ sandbox, folder }) => {
  const [source, copy] = [join(folder, 'source'), join(folder, 'copy')]
  const long = `${'n'.repeat(200)}/${'é'.repeat(120)}`
  await lay(source, { big: randomBytes(3 << 20), empty: '', 'bin/run': 'x', [long]: 'long' })
  await chmod(join(source, 'bin/run'), 0o750)
  await utimes(join(source, 'empty'), 1e9, 1e9)
  await symlink(long, join(source, 'link'))
  await run(source, ['mkfifo', 'pipe'])
  const progress: TransferProgress[] = []
  const bytes = (3 << 20) + 5
  const sent = await sandbox.files.uploadDir(source, 'in/here', {
    onProgress: (each) => progress.push(each),
  })
  expect([sent, progress.at(-1)]).toEqual([
    { files: 4, bytes, skipped: ['pipe'] },
    { bytes, totalBytes: bytes },
  ])
  await run(source, ['rm', 'pipe'])
  const wanted = await run(source, ['sh', '-c', DESCRIBE])
  expect(await sh(sandbox, `cd in/here; ${DESCRIBE}`)).toBe(wanted)
  expect(await sandbox.files.downloadDir('in/here', copy)).toEqual({ files: 4, bytes, skipped: [] })
  expect(await run(copy, ['sh', '-c', DESCRIBE])).toBe(wanted)
})

test('a name that is not UTF-8 is skipped, and never taken for another', async ({
  sandbox,
  folder,
}) => {
  const long = 'é'.repeat(60) // the start of it that fits a header ends in half a character
  const script = `mkdir -p from/d$'\\xff' && cd from && echo 1 > a$'\\xfe' && echo 2 > a$'\\xff' &&
    echo 3 > a\ufffd && echo 4 > n${long} && touch ${long}$'\\xff' && ln -s $'\\xff' link && ln a$'\\xfe' hard`
  const skipped = ['a\\xfe', 'a\\xff', 'd\\xff', 'link', `${'\\xc3\\xa9'.repeat(60)}\\xff`].sort()
  const content = 'export LC_ALL=C; ls -A; cat *'
  const wanted = `a\ufffd\nhard\nn${long}\n3\n1\n4\n`

  await run(folder, ['bash', '-c', script])
  const sent = await sandbox.files.uploadDir(join(folder, 'from'), 'in')
  await run(folder, ['rm', '-r', 'from'])
  expect([sent.skipped.sort(), await sh(sandbox, `cd in; ${content}`)]).toEqual([skipped, wanted])

  await sh(sandbox, script)
  for (const format of ['gnu', 'pax']) {
    const wrapper = `#!/bin/sh\nexec /bin/tar --format=${format} "$@"`
    await sandbox.files.write('/usr/local/bin/tar', wrapper)
    await sandbox.commands.run('chmod +x /usr/local/bin/tar', { user: 'root' })
    const got = await sandbox.files.downloadDir('from', join(folder, format))
    expect(got.skipped.sort()).toEqual(skipped)
    expect(await run(join(folder, format), ['sh', '-c', content])).toBe(wanted)
  }
})

test('ignore is as in .gitignore, both ways', async ({ sandbox, folder }) => {
  await lay(folder, {
    'a/node_modules/x': '',
    'a/b.log': '',
    'a/keep.log': '',
    'a/B.LOG': '',
    'a/...': '',
  })
  await sandbox.files.uploadDir(folder, 'in', {
    ignore: '\ufeffnode_modules\r\n*.log\r\n!keep.log\r\n',
  })
  expect(await sh(sandbox, 'LC_ALL=C ls -A in/a')).toBe('...\nB.LOG\nkeep.log\n')
  await sandbox.files.downloadDir('in', join(folder, 'out'), { ignore: ['B.LOG', 'k*'] })
  expect(await readdir(join(folder, 'out/a'))).toEqual(['...'])
})

test('a transfer that cannot work says why', async ({ sandbox, folder }) => {
  const { files } = sandbox
  await lay(folder, { f: randomBytes(3 << 20) })
  expect(await failure(files.uploadDir(join(folder, 'f'), 'x'))).toMatchObject({
    code: 'invalid_argument',
  })
  expect(await failure(files.uploadDir(folder, '/etc'))).toMatchObject({
    name: 'FilesystemError',
    code: 'transfer_failed',
  })
  expect(await failure(files.downloadDir('missing', folder))).toMatchObject({
    code: 'file_not_found',
  })
  expect(await failure(files.downloadDir('.', join(folder, 'f')))).toMatchObject({
    code: 'local_files',
  })
  expect(await failure(files.downloadDir('/usr', folder, { maxBytes: 1000 }))).toMatchObject({
    code: 'bad_archive',
  })
  expect(await readdir(folder)).toEqual(['f'])
  await expect.poll(() => sandbox.commands.list()).toEqual([])
})

type Member = HeaderData & { content?: string }

/** Has the sandbox's tar send these, whatever it is asked. */
async function plant(sandbox: Sandbox, members: Member[] | Buffer) {
  const encoded = ({ content = '', ...member }: Member) => [
    headerOf({ type: 'File', mode: 0o644, size: content.length, mtime: new Date(0), ...member }),
    Buffer.from(content),
    paddingAfter(content.length),
  ]
  const archive = Buffer.isBuffer(members)
    ? members
    : Buffer.concat([...members.flatMap(encoded), Buffer.alloc(1024)])
  await sandbox.files.write('/tmp/archive', archive)
  await sh(
    sandbox,
    `printf '#!/bin/sh\\ncat /tmp/archive' >/usr/local/bin/tar; chmod +x /usr/local/bin/tar`,
  )
}

test('an unsafe archive is refused before anything is written', async ({ sandbox, folder }) => {
  const fine = { path: 'fine', content: 'x' }
  const archives: (Member[] | Buffer)[] = [
    [fine, { path: '../out' }],
    [fine, { path: join(folder, 'out') }],
    [fine, { path: 'hard', type: 'Link', linkpath: 'elsewhere' }],
    [fine, { path: 'hard', type: 'Link', linkpath: '../out' }],
    [fine, { path: 'nowhere', type: 'SymbolicLink' }],
    [fine, { path: 'short', size: 1e6 }],
    [fine, { path: 'g', type: 'GlobalExtendedHeader' }],
    [{ path: 'n', type: 'NextFileHasLongPath', content: 'n'.repeat(2 << 20) }, fine],
    [
      { path: 'a', content: 'x'.repeat(1 << 20) },
      ...'bcde'.split('').map((path): Member => ({ path, type: 'Link', linkpath: 'a' })),
    ],
    [{ path: `${'d/'.repeat(2000)}f` }, fine],
    Buffer.alloc(2048, 'junk'),
  ]
  for (const archive of archives) {
    await plant(sandbox, archive)
    const error = await failure(
      sandbox.files.downloadDir('.', join(folder, 'in'), { maxBytes: 4 << 20 }),
    )
    expect([error.code, await readdir(folder, { recursive: true })]).toEqual([
      'bad_archive',
      ['in'],
    ])
  }
})

test('nothing is written through a link, and no setuid file or device is made', async ({
  sandbox,
  folder,
}) => {
  const [target, outside] = [join(folder, 'in'), join(folder, 'outside')]
  await lay(folder, { 'outside/victim': 'safe', 'in/other': '' })
  await symlink(outside, join(target, 'old'))
  await link(join(outside, 'victim'), join(target, 'hard'))
  await plant(sandbox, [
    { path: 'new', type: 'SymbolicLink', linkpath: outside },
    { path: 'direct', type: 'SymbolicLink', linkpath: join(outside, 'victim') },
    ...['new/victim', 'old/victim', 'direct', 'hard'].map((path) => ({
      path,
      content: 'evil',
      mode: 0o4755,
    })),
    { path: 'device', type: 'CharacterDevice' },
  ])
  expect(await sandbox.files.downloadDir('.', target)).toEqual({
    files: 4,
    bytes: 16,
    skipped: ['device'],
  })
  expect(await readFile(join(outside, 'victim'), 'utf8')).toBe('safe')
  expect(await run(target, ['stat', '-c', '%a %F', 'direct', 'old/victim'])).toBe(
    '755 regular file\n'.repeat(2),
  )
})
