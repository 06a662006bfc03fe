import { randomBytes } from 'node:crypto'
import { inspect } from 'node:util'
import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { Secret, Volume } from '../src/index.js'
import { all, failure, same, sh, test } from './support/fixtures.js'

test('a volume is shared by sandboxes and by calls that need none', async ({
  create,
  unique: name,
}) => {
  const volume = await Volume.create(name, { sizeMB: 64 })
  const big = randomBytes(3 << 20)
  await volume.writeFile('in/big', new Blob([big]).stream(), { force: true, mode: 0o600 })
  const writer = await create({ volumeMounts: { '/data': volume } })
  const reader = await create({ volumeMounts: { '/data': { volume: name, readOnly: true } } })
  await sh(writer, 'cp /data/in/big /data/copy')
  expect(await sh(reader, 'touch /data/x 2>&1 || true')).toContain('Read-only')
  expect(same(await volume.readFile('copy', { format: 'bytes' }), big)).toBe(true)
  expect((await Volume.getInfo(name)).sandboxIds.sort()).toEqual(
    [writer.sandboxId, reader.sandboxId].sort(),
  )
  expect((await reader.getInfo()).volumeMounts).toEqual([{ name, path: '/data', readOnly: true }])
  expect(await failure(Volume.destroy(name))).toBeInstanceOf(sdk.VolumeError)
  await Promise.all([writer.kill(), reader.kill()])
  expect([await Volume.destroy(name), await Volume.destroy(name)]).toEqual([true, false])
})

test("a volume's token alone opens its files", async ({ unique: name }) => {
  const { volumeId, token } = await Volume.create(name)
  const volume = new new sdk.Sandlot({ apiKey: 'wrong' }).Volume(volumeId, name, token)
  expect(inspect(volume)).not.toContain(token)
  await volume.makeDir('a/b', { force: true })
  await volume.writeFile('a/b/c', 'text')
  expect(await volume.updateMetadata('a/b/c', { mode: 0o400, uid: 7 })).toMatchObject({
    mode: 0o400,
    uid: 7,
    size: 4,
  })
  expect(await volume.list('a', { depth: 2 })).toMatchObject([
    { path: '/a/b', type: sdk.VolumeFileType.DIRECTORY },
    { path: '/a/b/c', mtime: expect.any(Date) as Date },
  ])
  expect(await volume.readFile('a/b/c')).toBe('text')
  expect(await failure(volume.writeFile('a/b/c', ''))).toMatchObject({
    name: 'VolumeError',
    code: 'already_exists',
  })
  await volume.remove('a')
  expect(await volume.exists('a')).toBe(false)
  expect(await failure(volume.remove('a'))).toBeInstanceOf(sdk.VolumePathNotFoundError)
  expect(await failure(volume.list('/', { token: 'wrong' }))).toBeInstanceOf(
    sdk.AuthenticationError,
  )

  expect(await failure(Volume.create(name))).toMatchObject({ code: 'already_exists' })
  expect(await Volume.list()).toContainEqual(expect.objectContaining({ volumeId, name }))
  expect((await Volume.connect(name)).volumeId).toBe(volumeId)
  await Volume.destroy(volumeId)
  expect(await failure(Volume.connect(name))).toBeInstanceOf(sdk.VolumeNotFoundError)
})

test('a secret is stored, changed, listed and destroyed', async ({ unique: name }) => {
  const made = await Secret.create(name, 'hunter2', { metadata: { a: 'b' } })
  expect([Secret.fill(name), Secret.fill(made)]).toEqual([made.placeholder, made.placeholder])
  expect(await failure(Secret.create(name, 'again'))).toMatchObject({
    name: 'SecretError',
    code: 'already_exists',
  })
  expect(await Secret.update(name, 'other')).toMatchObject({ version: 2, metadata: { a: 'b' } })
  expect((await all(Secret.list({ limit: 1 }))).map((each) => each.name)).toContain(name)
  expect([
    await Secret.destroy(name),
    await Secret.destroy(name),
    await Secret.exists(name),
  ]).toEqual([true, false, false])
  expect(inspect(await failure(Secret.update('a value, by mistake', name)))).not.toContain(
    'by mistake',
  )

  const hidden = await Secret.create(name, 'hunter2', { randomizedPlaceholder: true })
  expect(Secret.fill(hidden)).not.toContain(name)
  const bare = await Secret.getInfo(name, { includePlaceholder: false })
  expect(() => Secret.fill(bare)).toThrow(sdk.InvalidArgumentError)
  await Secret.destroy(hidden.secretId)
})
