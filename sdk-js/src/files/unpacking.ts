/**
 * Writes a checked archive's members. Every folder on the way to one is looked at before it is used,
 * so nothing is written through a symlink, whether new or old.
 */
import {
  chmod,
  type FileHandle,
  lstat,
  mkdir,
  open,
  symlink,
  unlink,
  utimes,
} from 'node:fs/promises'
import { join } from 'node:path'
import { codeOf } from '../core/local.js'
import type { Member } from './members.js'
import { spelled } from './names.js'
import type { TransferResult } from './types.js'
import { PIECE } from './uploads.js'

const unless = (code: string) => (error: unknown) => {
  if (codeOf(error) !== code) throw error
}

class Tree {
  /** The parts of the latest folder. Folders are never removed, so these stay safe. */
  private known: string[] = []

  constructor(private readonly root: string) {}

  async folderAt(parts: string[]): Promise<string> {
    const fresh = parts.findIndex((part, at) => part !== this.known[at])
    for (let at = fresh; at >= 0 && at < parts.length; at++) {
      const path = join(this.root, ...parts.slice(0, at + 1))
      const status = await lstat(path).catch(unless('ENOENT'))
      if (status?.isDirectory()) continue
      if (status) await unlink(path)
      await mkdir(path)
    }
    this.known = parts
    return join(this.root, ...parts)
  }

  /** The old file may be a hard link to one outside, so it is replaced, never overwritten. */
  async vacated(parts: string[]): Promise<string> {
    const path = join(await this.folderAt(parts.slice(0, -1)), ...parts.slice(-1))
    await unlink(path).catch(unless('ENOENT'))
    return path
  }
}

async function setAttributes(path: string, { mtime, mode }: Member): Promise<void> {
  if (mtime instanceof Date && Number.isFinite(mtime.getTime())) await utimes(path, mtime, mtime)
  await chmod(path, mode & 0o777)
}

async function copy(archive: FileHandle, { offset, size }: Member, path: string): Promise<void> {
  const file = await open(path, 'wx', 0o600)
  const buffer = Buffer.alloc(Math.min(size, PIECE))
  try {
    for (let done = 0; done < size; done += PIECE) {
      const { bytesRead } = await archive.read(
        buffer,
        0,
        Math.min(size - done, PIECE),
        offset + done,
      )
      await file.writeFile(buffer.subarray(0, bytesRead))
    }
  } finally {
    await file.close()
  }
}

export async function unpack(
  archive: FileHandle,
  members: Member[],
  root: string,
  signal?: AbortSignal,
) {
  const result: TransferResult = { files: 0, bytes: 0, skipped: [] }
  const tree = new Tree(root)
  const folders: Member[] = []
  try {
    for (const member of members) {
      signal?.throwIfAborted()
      const { kind, name } = member
      const parts = name.split('/')
      if (kind === 'folder') {
        const path = await tree.folderAt(parts)
        await chmod(path, 0o700).catch(unless('EPERM')) // an earlier download may have left it read-only
        folders.push(member)
      } else if (kind === 'symlink') {
        await symlink(member.link, await tree.vacated(parts))
      } else if (kind === 'file') {
        const path = await tree.vacated(parts)
        await copy(archive, member, path)
        await setAttributes(path, member)
        result.files++
        result.bytes += member.size
      } else {
        result.skipped.push(spelled(name))
      }
    }
  } finally {
    // Each before those above it, which may then let nobody in.
    for (const member of folders.sort((one, other) => other.name.length - one.name.length)) {
      await setAttributes(join(root, member.name), member).catch(unless('EPERM'))
    }
  }
  return result
}
