/** Lists and checks a tar archive that a sandbox made, and so may be hostile. */
import { createHash } from 'node:crypto'
import type { FileHandle } from 'node:fs/promises'
import { Header, type HeaderData } from 'tar/header'
import { Pax } from 'tar/pax'
import type { Ignore } from './ignore.js'
import { isText, nameOf } from './names.js'
import { BLOCK } from './packing.js'

const MAX_MEMBERS = 1_000_000
const MAX_NAME = 4096
const MAX_HEADER = 1 << 20
const MAX_HEADERS = 256 << 20 // of long names, which are held in memory
const LEAST_HEADER = 128 // or empty ones could come without end
const FOLDER_BYTES = 4096
const NOT_ON_WINDOWS = /[\\:]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i

export class UnsafeArchive extends Error {}

export interface Member {
  /** Relative, with no empty part, `.` or `..`. */
  name: string
  kind: 'file' | 'folder' | 'symlink' | 'other'
  mode: number
  mtime?: Date
  link: string
  /** Where a file's content is in the archive. A hard link has its target's. */
  offset: number
  size: number
}

const quoted = (name: string) => JSON.stringify(name.slice(0, 200))

function checkedName(name: string): string {
  const parts = name.split('/').filter((part) => part && part !== '.')
  const leaves = name.startsWith('/') || parts.includes('..') || name.includes('\0')
  const isReserved = process.platform === 'win32' && parts.some((part) => NOT_ON_WINDOWS.test(part))
  if (leaves || isReserved || name.length > MAX_NAME) {
    throw new UnsafeArchive(`the name ${quoted(name)} does not stay inside the folder`)
  }
  return parts.join('/')
}

function untilNul(bytes: Buffer): string {
  return nameOf(bytes.includes(0) ? bytes.subarray(0, bytes.indexOf(0)) : bytes)
}

/** The library would give U+FFFD for what is not UTF-8. */
function namesIn(block: Buffer): { path: string; linkpath: string } {
  const isUstar = block.toString('latin1', 257, 263) === 'ustar\0'
  const prefix = isUstar ? untilNul(block.subarray(345, 500)) : ''
  const name = untilNul(block.subarray(0, 100))
  return { path: prefix ? `${prefix}/${name}` : name, linkpath: untilNul(block.subarray(157, 257)) }
}

/** The library drops a record that is not UTF-8. */
function extensionsIn(content: Buffer): HeaderData {
  const found: HeaderData = { ...Pax.parse(content.toString()) }
  for (const [, key, value = ''] of content
    .toString('latin1')
    .matchAll(/^\d+ (path|linkpath)=([^\n]*)/gm)) {
    const name = nameOf(Buffer.from(value, 'latin1'))
    if (!isText(name)) found[key as 'path' | 'linkpath'] = name
  }
  return found
}

/** The library only decodes a header. What it says is judged here. */
async function* headersOf(file: FileHandle, length: number) {
  let allowance = MAX_HEADERS
  const read = async (at: number, size: number) => {
    if (at + size > length) throw new UnsafeArchive('it is cut short')
    return (await file.read(Buffer.alloc(size), 0, size, at)).buffer
  }

  let extended: HeaderData = {}
  for (let at = 0; ;) {
    const block = await read(at, BLOCK)
    let header
    try {
      header = new Header(block)
    } catch {
      throw new UnsafeArchive('it is not a valid tar archive')
    }
    if (header.nullBlock) return
    const { type } = header
    const isMeta = /^(NextFile|OldGnuLongPath|.*ExtendedHeader)/.test(type)
    const hasContent = isMeta || type === 'File' || type === 'OldFile' || type === 'ContiguousFile'
    const size = (isMeta ? undefined : extended.size) ?? header.size ?? 0
    const offset = at + BLOCK
    if (!header.cksumValid || !Number.isSafeInteger(size) || size < 0 || (size && !hasContent)) {
      throw new UnsafeArchive('it is not a valid tar archive')
    }
    if (offset + size > length) throw new UnsafeArchive('it is cut short')
    at = offset + Math.ceil(size / BLOCK) * BLOCK
    if (!isMeta) {
      const own = namesIn(block)
      const { path = own.path, linkpath = own.linkpath, mtime = header.mtime } = extended
      const names = { path: String(path), link: String(linkpath) }
      yield {
        ...names,
        type: hasContent ? 'File' : type,
        mode: header.mode ?? 0,
        mtime,
        offset,
        size,
      }
      extended = {}
      continue
    }
    if (type === 'GlobalExtendedHeader') throw new UnsafeArchive('it has a global header')
    if (size > MAX_HEADER || (allowance -= Math.max(size, LEAST_HEADER)) < 0) {
      throw new UnsafeArchive('its headers are too large')
    }
    const content = await read(offset, size)
    if (type.endsWith('ExtendedHeader')) extended = { ...extended, ...extensionsIn(content) }
    else extended[type === 'NextFileHasLongLinkpath' ? 'linkpath' : 'path'] = untilNul(content)
  }
}

const KINDS: Record<string, Member['kind']> = {
  File: 'file',
  Link: 'file',
  Directory: 'folder',
  SymbolicLink: 'symlink',
}

/** Those that are to be written. Hard links become copies. */
export async function membersOf(
  file: FileHandle,
  ignore: Ignore,
  maxBytes: number,
  signal?: AbortSignal,
) {
  const members: Member[] = []
  const files = new Map<string, { offset: number; size: number }>()
  const folders = new Set<string>() // those that are only implied count too
  let count = 0
  for await (const { path, type, ...header } of headersOf(file, (await file.stat()).size)) {
    signal?.throwIfAborted()
    const name = checkedName(path)
    for (
      let end = name.length;
      (end = name.lastIndexOf('/', end - 1)) > 0;
      maxBytes -= FOLDER_BYTES
    ) {
      const folder = createHash('sha1').update(name.slice(0, end)).digest('base64')
      if (folders.has(folder)) break
      folders.add(folder)
    }
    if (Math.max(++count, folders.size) > MAX_MEMBERS) {
      throw new UnsafeArchive(`it has more than ${MAX_MEMBERS} entries`)
    }
    const content = type === 'Link' ? files.get(checkedName(header.link)) : header
    if (!content) throw new UnsafeArchive(`the hard link ${quoted(path)} leads to no file in it`)
    const { link } = header
    if (link.length > MAX_NAME || link.includes('\0') || (type === 'SymbolicLink' && !link)) {
      throw new UnsafeArchive(`the link ${quoted(path)} has no usable target`)
    }
    const { offset, size } = content
    if (type === 'File') files.set(name, { offset, size })
    if (!name || ignore.matches(name, type === 'Directory')) continue
    if ((maxBytes -= size) < 0) throw new UnsafeArchive('its content is larger than `maxBytes`')
    const isWritable = isText(name) && (type !== 'SymbolicLink' || isText(link))
    members.push({ ...header, name, kind: (isWritable && KINDS[type]) || 'other', offset, size })
  }
  return members
}
