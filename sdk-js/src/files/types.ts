/** What the SDK takes and returns about files. */
import type { RequestOpts, Username } from '../core/options.js'

/** Node's own streams are async iterables. */
export type UploadData =
  string | ArrayBuffer | Uint8Array | Blob | ReadableStream | AsyncIterable<Uint8Array | string>

export interface WriteEntry {
  path: string
  data: UploadData
}

export enum FileType {
  FILE = 'file',
  DIR = 'dir',
  SYMLINK = 'symlink',
}

export interface WriteInfo {
  name: string
  /** Undefined for a FIFO, socket or device. */
  type?: FileType
  path: string
  metadata?: Record<string, string>
}

export interface EntryInfo extends WriteInfo {
  size: number
  /** The permission bits; of its target, for a symlink. */
  mode: number
  permissions: string
  owner: string
  group: string
  modifiedTime?: Date
  /** Fully resolved. */
  symlinkTarget?: string
  symlinkTargetType?: FileType
}

export enum FilesystemEventType {
  CHMOD = 'chmod',
  CREATE = 'create',
  REMOVE = 'remove',
  RENAME = 'rename',
  WRITE = 'write',
}

export interface FilesystemEvent {
  /** Relative to the watched folder. */
  name: string
  type: FilesystemEventType
  entry?: EntryInfo
}

/** One difference between a sandbox's files and its template's. */
export interface FileChange {
  path: string
  kind: 'added' | 'changed' | 'deleted'
  type?: FileType
}

/** How much has been moved. A download's total is not known ahead. */
export interface TransferProgress {
  bytes: number
  totalBytes?: number
}

export interface TransferResult {
  /** Regular files, hard links included. */
  files: number
  bytes: number
  /** What is not copied: FIFOs, sockets, devices, and names or links' targets that are not UTF-8. */
  skipped: string[]
}

export interface FilesystemRequestOpts extends RequestOpts {
  /** Owns what is made, and a relative path starts at its home folder. By default the template's. */
  user?: Username
}

export interface FilesystemWriteOpts extends FilesystemRequestOpts {
  /** Compresses it on the way, which pays only on a slow network. */
  gzip?: boolean
  /** Changes nothing: the SDK picks the encoding. */
  useOctetStream?: boolean
  /** Printable ASCII, up to 4 KiB. It replaces the file's. Keys are lowercased. */
  metadata?: Record<string, string>
}

export interface FilesystemReadOpts extends FilesystemRequestOpts {
  /** Compresses it on the way, which pays only on a slow network. */
  gzip?: boolean
  /** Takes the place of `requestTimeoutMs` once a stream has begun. */
  streamIdleTimeoutMs?: number
}

/** 'text' is UTF-8, with U+FFFD for what is not. 'stream' keeps memory flat. */
export interface ReadFormats {
  text: string
  bytes: Uint8Array<ArrayBuffer>
  blob: Blob
  stream: ReadableStream<Uint8Array>
}

export interface FilesystemListOpts extends FilesystemRequestOpts {
  /** By default 1. */
  depth?: number
}

export interface WatchOpts extends FilesystemRequestOpts {
  /** Until it ends with `TimeoutError`: 60,000, or 0 for no limit. */
  timeoutMs?: number
  /** Is called at the end, with the error unless it was stopped. A pause ends it. */
  onExit?: (error?: Error) => unknown
  /** Also watches the folders beneath, new ones included. */
  recursive?: boolean
  /** Gives events the file's `EntryInfo`, if it still exists. */
  includeEntry?: boolean
  /** Changes nothing, since a sandbox has none. */
  allowNetworkMounts?: boolean
}

export interface UploadDirOpts extends FilesystemRequestOpts {
  /** Up to 10,000 patterns as in .gitignore: a list, or such a file's text. */
  ignore?: string | readonly string[]
  /** Is called after each MiB. */
  onProgress?: (progress: TransferProgress) => unknown
}

export interface DownloadDirOpts extends UploadDirOpts {
  /** The most that the sandbox may send: 16 GiB. */
  maxBytes?: number
}
