// A refusal shows that `isolation` reached the server, so no VM is booted.
import { join } from 'node:path'
import { afterAll, beforeAll, expect } from 'vitest'
import { InvalidArgumentError, type Isolation, Sandbox, Team, Template } from '../src/index.js'
import { isolationIn } from '../src/sandbox/isolation.js'
import { failure, lay, test } from './support/fixtures.js'
import { startServer } from './support/server.js'

let server: Awaited<ReturnType<typeof startServer>>
beforeAll(async () => {
  server = await startServer({ pool_size: 0, vm_emulation: 'true' })
}, 120_000)
afterAll(() => server.stop(), 60_000)

test('a create asks for a VM', async () => {
  const creating = Sandbox.create({ ...server.opts, isolation: 'microvm', memoryMB: 128 })
  await expect(creating).rejects.toThrow('256')
})

test('a team requires VMs until it is let off', async ({ unique }) => {
  const { opts } = server
  expect((await Team.create(unique, { ...opts, isolation: 'microvm' })).isolation).toBe('microvm')
  const creating = Sandbox.create({ ...opts, team: unique, isolation: 'container' })
  await expect(creating).rejects.toThrow('requires microvm')
  const changed = await Team.update(unique, { ...opts, limits: {}, isolation: 'container' })
  expect(changed.isolation).toBe('container')
})

test('a template requires VMs, by an option or by its file', async ({ folder, unique }) => {
  const { opts } = server
  await lay(folder, { 'sandlot.yaml': 'isolation: microvm', 'bad.yaml': '\nisolation: vm' })
  await Template.build(Template().fromBaseImage(), `${unique}-a`, { ...opts, isolation: 'microvm' })
  await Template.build(Template().fromYaml(join(folder, 'sandlot.yaml')), `${unique}-b`, opts)
  for (const name of [`${unique}-a`, `${unique}-b`]) {
    expect((await Template.getInfo(name, opts)).isolation).toBe('microvm')
  }
  expect(() => Template().fromYaml(join(folder, 'bad.yaml'))).toThrow(
    /line 2.*container or microvm/,
  )
})

test('a bad value is refused before any request', async () => {
  for (const isolation of ['vm', '', true] as unknown as Isolation[]) {
    for (const call of [
      () => Sandbox.create({ isolation }),
      () => Team.update('default', { isolation }),
      () => Template.build(Template().fromBaseImage(), 'never', { isolation }),
    ]) {
      const error = await failure(call())
      expect(error).toBeInstanceOf(InvalidArgumentError)
      expect(error.message).toContain('write it as container or microvm')
    }
  }
})

test('an answer without the field is about a container', async ({ sandbox }) => {
  expect((await sandbox.getInfo()).isolation).toBe('container')
  expect(isolationIn({})).toBe('container')
})
