/**
 * Writes a checked archive's members. Every folder on the way to one is looked at just before it is
 * used, so nothing is written through a symlink, whether new or old.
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
import type { TransferResult } from './types.js'
import { PIECE } from './uploads.js'

const unless = (code: string) => (error: unknown) => {
  if (codeOf(error) !== code) throw error
}

/** Folders are never removed, so the path stays as safe as it is now. */
async function folderAt(root: string, parts: string[]): Promise<string> {
  let path = root
  for (const part of parts) {
    path = join(path, part)
    const status = await lstat(path).catch(unless('ENOENT'))
    if (status?.isDirectory()) continue
    if (status) await unlink(path)
    await mkdir(path)
  }
  return path
}

/** The old file may be a hard link to one outside, so it is replaced, never overwritten. */
async function vacated(root: string, parts: string[]): Promise<string> {
  const path = join(await folderAt(root, parts.slice(0, -1)), ...parts.slice(-1))
  await unlink(path).catch(unless('ENOENT'))
  return path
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
  const folders: [string, Member][] = []
  try {
    for (const member of members) {
      signal?.throwIfAborted()
      const { kind, parts } = member
      if (kind === 'folder') {
        const path = await folderAt(root, parts)
        await chmod(path, 0o700).catch(unless('EPERM')) // an earlier download may have left it read-only
        folders.push([path, member])
      } else if (kind === 'symlink') {
        await symlink(member.link, await vacated(root, parts))
      } else if (kind === 'file') {
        const path = await vacated(root, parts)
        await copy(archive, member, path)
        await setAttributes(path, member)
        result.files++
        result.bytes += member.size
      } else {
        result.skipped.push(parts.join('/'))
      }
    }
  } finally {
    folders.sort(([, one], [, other]) => other.parts.length - one.parts.length)
    for (const [path, member] of folders) await setAttributes(path, member).catch(unless('EPERM'))
  }
  return result
}
