/** A local folder as a tar archive, made as it is sent. */
import { type FileHandle, lstat, open, readdir, readlink } from 'node:fs/promises'
import { join } from 'node:path'
import { Header, type HeaderData } from 'tar/header'
import { Pax } from 'tar/pax'
import type { Ignore } from './ignore.js'
import { isText, nameOf, spelled } from './names.js'
import type { TransferResult } from './types.js'
import { PIECE } from './uploads.js'

export const BLOCK = 512

/** With an extended header before it, if a field does not fit. */
export function headerOf(member: HeaderData): Buffer {
  const block = Buffer.alloc(BLOCK)
  const header = new Header({ uid: 0, gid: 0, size: 0, ...member })
  if (!header.encode(block)) return block
  const { path, linkpath, size } = member
  return Buffer.concat([new Pax({ path, linkpath, size }).encode(), block])
}

export const paddingAfter = (size: number) => Buffer.alloc(-size & (BLOCK - 1))

/** Exactly `size` bytes. */
export async function* contentOf(file: FileHandle, size: number, name: string) {
  for (let left = size; left > 0;) {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.min(left, PIECE)))
    if (!bytesRead)
      throw Object.assign(new Error(`${name} shrank while it was being read`), { syscall: 'read' })
    left -= bytesRead
    yield buffer.subarray(0, bytesRead)
  }
}

/** Gathers small blocks into pieces of about 1 MiB. */
export async function* inPieces(blocks: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  const held = []
  let size = 0
  for await (const block of blocks) {
    held.push(block)
    if ((size += block.length) < PIECE) continue
    yield Buffer.concat(held.splice(0))
    size = 0
  }
  yield Buffer.concat(held)
}

export class Archive {
  readonly result: TransferResult = { files: 0, bytes: 0, skipped: [] }
  totalBytes = 0
  private readonly members: (HeaderData & { path: string })[] = []

  constructor(
    private readonly root: string,
    private readonly signal?: AbortSignal,
  ) {}

  /** tar sets a folder's mode and time on leaving it, so each must be followed by its content. */
  async survey(ignore: Ignore, prefix = ''): Promise<this> {
    const entries = await readdir(join(this.root, prefix), {
      withFileTypes: true,
      encoding: 'buffer',
    })
    const wanted = entries.flatMap((each) => {
      const path = prefix + nameOf(each.name)
      return ignore.matches(path, each.isDirectory()) ? [] : path
    })
    for (const path of wanted.sort()) {
      this.signal?.throwIfAborted()
      if (!isText(path)) {
        this.result.skipped.push(spelled(path))
        continue
      }
      const status = await lstat(join(this.root, path))
      const member = { path, mode: status.mode & 0o7777, mtime: status.mtime }
      if (status.isDirectory()) {
        this.members.push({ ...member, type: 'Directory' })
        await this.survey(ignore, `${path}/`)
      } else if (status.isSymbolicLink()) {
        const linkpath = nameOf(await readlink(join(this.root, path), 'buffer'))
        if (isText(linkpath)) this.members.push({ ...member, type: 'SymbolicLink', linkpath })
        else this.result.skipped.push(path)
      } else if (status.isFile()) {
        this.members.push({ ...member, type: 'File' })
        this.totalBytes += status.size
      } else {
        this.result.skipped.push(path)
      }
    }
    return this
  }

  async *blocks(): AsyncGenerator<Buffer, void> {
    for (const member of this.members) {
      if (member.type !== 'File') {
        yield headerOf(member)
        continue
      }
      const file = await open(join(this.root, member.path))
      try {
        const { size } = await file.stat()
        yield headerOf({ ...member, size })
        for await (const piece of contentOf(file, size, member.path)) {
          this.result.bytes += piece.length
          yield piece
        }
        yield paddingAfter(size)
        this.result.files++
      } finally {
        await file.close()
      }
    }
    yield Buffer.alloc(2 * BLOCK)
  }
}
