/** The file that a template is exported to. */
import { randomUUID } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { type FileHandle, open, realpath, rename, rm, stat } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { Parser, type ReadEntry } from 'tar'
import type { Call } from '../core/call.js'
import { isSystemError, localFailure } from '../core/local.js'
import { TemplateError } from '../errors.js'
import { invalid } from './arguments.js'

const NAME = 'org.opencontainers.image.ref.name'
const MAX_INDEX = 1 << 20

/** The file appears whole or not at all. */
export async function replacing(
  call: Call,
  path: string,
  write: (file: FileHandle) => Promise<void>,
): Promise<void> {
  const target = await realpath(path).catch(() => resolve(path))
  const [old, folder] = await Promise.all(
    [target, dirname(target)].map((each) => stat(each).catch(() => undefined)),
  )
  if ((old && !old.isFile()) || !folder?.isDirectory()) {
    const hint = 'Name a file in a folder that exists.'
    throw Object.assign(invalid(`${path} cannot be written as a file`, hint), call.names)
  }
  const draft = join(dirname(target), `.sandlot-${randomUUID()}`)
  try {
    const file = await open(draft, 'ax')
    await write(file).finally(() => file.close())
    await rename(draft, target)
  } catch (cause) {
    await rm(draft).catch(() => {})
    throw isSystemError(cause)
      ? call.error(TemplateError, cause.message, localFailure(cause))
      : cause
  }
}

export async function nameIn(path: string): Promise<string> {
  const file = createReadStream(path)
  try {
    const index = await new Promise<Buffer>((found, missing) => {
      const filter = (name: string, { size }: { size: number }) =>
        /^(\.\/)?index\.json$/.test(name) && size < MAX_INDEX
      const onReadEntry = (entry: ReadEntry) => void entry.concat().then(found, missing)
      const parser = new Parser({ strict: true, filter, onReadEntry })
      parser.on('error', missing).on('end', () => setImmediate(missing))
      file.on('error', missing).pipe(parser)
    })
    const { manifests } = JSON.parse(index.toString()) as {
      manifests: { annotations: Record<string, string> }[]
    }
    const name = manifests[0]?.annotations[NAME]
    if (name) return name
  } catch {
    // It is told below.
  } finally {
    file.destroy()
  }
  throw invalid(
    `${path} is not an exported template, or is cut short`,
    'For an image from `docker save`, use `fromArchive`.',
  )
}
