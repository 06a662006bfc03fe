import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { test as base } from 'vitest'
import { Sandbox, type SandboxOpts, type SandlotError } from '../../src/index.js'

interface Fixtures {
  /** `Sandbox.create`, for sandboxes that are killed after the test. */
  create: (opts?: SandboxOpts) => Promise<Sandbox>
  sandbox: Sandbox
  folder: string
  /** A name that nothing has yet. */
  unique: string
}

/* eslint-disable no-empty-pattern -- Vitest reads a fixture's needs from its pattern */
export const test = base.extend<Fixtures>({
  async create({}, use) {
    const made: Sandbox[] = []
    await use(async (opts) => {
      const sandbox = await Sandbox.create(opts)
      made.push(sandbox)
      return sandbox
    })
    for (const { sandboxId } of made) await Sandbox.kill(sandboxId)
  },
  sandbox: async ({ create }, use) => use(await create()),
  async folder({}, use) {
    const folder = await mkdtemp(join(tmpdir(), 'sandlot-'))
    await use(folder)
    await rm(folder, { recursive: true })
  },
  unique: ({}, use) => use(`js-${randomUUID().slice(0, 8)}`),
})

export const sh = async (sandbox: Sandbox, command: string) =>
  (await sandbox.commands.run(command)).stdout

export async function failure<E = SandlotError>(work: Promise<unknown>): Promise<E> {
  return work.then(
    () => Promise.reject(new Error('it did not fail')),
    (error: E) => error,
  )
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = []
  for await (const item of items) found.push(item)
  return found
}

export async function lay(folder: string, files: Record<string, string | Uint8Array>) {
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, name)), { recursive: true })
    await writeFile(join(folder, name), content)
  }
}

/** What a program printed. It fails with all of its output if the program does. */
export async function run(cwd: string, [program = '', ...args]: string[], env: object = {}) {
  const running = promisify(execFile)(program, args, { cwd, env: { ...process.env, ...env } })
  running.child.stdin?.end()
  const { stdout } = await running.catch((error: Error & { stdout: string }) => {
    throw new Error(error.message + error.stdout)
  })
  return stdout
}

/** `toEqual` takes minutes over megabytes. */
export const same = (one: Uint8Array, other: Uint8Array) => Buffer.compare(one, other) === 0
