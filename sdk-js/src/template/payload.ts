/** What is uploaded for a build. Each is read once for its hash, and again if it must be sent. */
import { createHash, type Hash } from 'node:crypto'
import { open, readlink, stat } from 'node:fs/promises'
import { basename, join, sep } from 'node:path'
import { isSystemError } from '../core/local.js'
import { FileUploadError } from '../errors.js'
import { BLOCK, contentOf, headerOf, inPieces, paddingAfter } from '../files/packing.js'
import { compressed } from '../files/uploads.js'
import type { Selection } from './context.js'

/** Gives what is to be sent, and adds to the digest what the hash covers. */
type Blocks = (digest: Hash) => AsyncGenerator<Buffer, void>

export interface Payload {
  label: string
  size: number
  hash: string
  force?: boolean
  pieces(isRemote: boolean): AsyncIterable<Uint8Array>
}

export function explained(cause: unknown): unknown {
  if (!isSystemError(cause)) return cause
  const hint = 'Make it readable and leave it unchanged, or add it to .dockerignore.'
  return new FileUploadError(cause.message, { hint, cause })
}

async function payloadOf(
  blocks: Blocks,
  {
    gzip,
    signal,
    ...about
  }: Pick<Payload, 'label' | 'size' | 'force'> & { gzip?: boolean; signal?: AbortSignal },
): Promise<Payload> {
  const first = createHash('sha256')
  for await (const block of blocks(first)) if (block.length) signal?.throwIfAborted()
  const hash = first.digest('hex')

  /** It fails before its end, or the server would keep other content under this hash. */
  async function* verified() {
    const again = createHash('sha256')
    try {
      yield* blocks(again)
    } catch (error) {
      throw explained(error)
    }
    if (again.digest('hex') === hash) return
    throw new FileUploadError(`${about.label} changed while it was being read`, {
      hint: 'Build again once nothing is writing to it, or add it to .dockerignore.',
    })
  }

  const pieces = (isRemote: boolean) =>
    (gzip ?? isRemote) ? compressed(inPieces(verified())) : inPieces(verified())
  return { ...about, hash, pieces }
}

async function* digested(path: string, size: number, digest: Hash) {
  const file = await open(path)
  try {
    for await (const piece of contentOf(file, size, path)) {
      digest.update(piece)
      yield piece
    }
  } finally {
    await file.close()
  }
}

export async function wholeFile(path: string, signal?: AbortSignal): Promise<Payload> {
  const { size } = await stat(path)
  return payloadOf((digest) => digested(path, size, digest), {
    label: basename(path),
    size,
    gzip: false,
    signal,
  })
}

/** A tar of files. Its hash covers their names, modes, links and content, but not times. */
export function bundle(
  { root, entries }: Selection,
  about: { label: string; gzip?: boolean; force?: boolean; signal?: AbortSignal },
): Promise<Payload> {
  // A folder comes just before its content.
  const order = (path: string) => path.replaceAll('/', '\0')
  const sorted = [...entries].sort(([one], [other]) => (order(one) < order(other) ? -1 : 1))

  async function* blocks(digest: Hash) {
    for (const [path, status] of sorted) {
      const place = join(root, path)
      const member = {
        path,
        type: status.isDirectory()
          ? ('Directory' as const)
          : status.isFile()
            ? ('File' as const)
            : ('SymbolicLink' as const),
        // Windows has no modes, and this is what Docker gives its files.
        mode: process.platform === 'win32' ? 0o755 : status.mode & 0o7777,
        linkpath: status.isSymbolicLink()
          ? (await readlink(place)).replaceAll(sep, '/')
          : undefined,
        size: status.isFile() ? status.size : 0,
      }
      digest.update(JSON.stringify(member))
      yield headerOf({ ...member, mtime: status.mtime })
      if (member.size) yield* digested(place, member.size, digest)
      yield paddingAfter(member.size)
    }
    yield Buffer.alloc(2 * BLOCK)
  }

  const size = sorted.reduce((sum, [, status]) => sum + (status.isFile() ? status.size : 0), 0)
  return payloadOf(blocks, { ...about, size })
}
