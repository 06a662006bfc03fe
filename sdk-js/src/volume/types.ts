/** What the SDK takes and returns about volumes and their content. */
import { dateOf } from '../core/connection.js'
import type { Wire } from '../core/control.js'
import type { ConnectionOpts } from '../core/options.js'
import type { components } from '../gen/content.js'

export interface VolumeInfo {
  /** Unlike its name, never used again. */
  volumeId: string
  name: string
  /** The most that it can hold. */
  sizeMB: number
  createdAt: Date
}

export interface VolumeAndToken extends VolumeInfo {
  /** Opens this volume's content, and nothing else. */
  token: string
  domain?: string
  usedMB: number
  /** The sandboxes that mount it, paused ones included. */
  sandboxIds: string[]
}

export enum VolumeFileType {
  UNKNOWN = 'unknown',
  FILE = 'file',
  DIRECTORY = 'directory',
  SYMLINK = 'symlink',
}

export interface VolumeEntryStat {
  name: string
  /** Of a symlink itself. UNKNOWN is a FIFO, socket or device. */
  type: VolumeFileType
  /** From the volume's root. */
  path: string
  size: number
  mode: number
  uid: number
  gid: number
  atime: Date
  mtime: Date
  ctime: Date
  /** A symlink's text. */
  target?: string
}

export interface VolumeApiOpts extends ConnectionOpts {
  /** In place of the volume's own. */
  token?: string
}

export interface VolumeReadOpts extends VolumeApiOpts {
  /** Takes the place of `requestTimeoutMs` once a stream has begun. */
  streamIdleTimeoutMs?: number
}

export interface VolumeMetadataOpts {
  uid?: number
  gid?: number
  mode?: number
}

export interface VolumeWriteOpts extends VolumeMetadataOpts {
  /** Makes the folders above it, and replaces a file or accepts a folder that exists. */
  force?: boolean
}

export type VolumeMetadataOptions = VolumeMetadataOpts
export type VolumeWriteOptions = VolumeWriteOpts

export function infoOf({ volumeID, name, sizeMB, createdAt }: Wire['Volume']): VolumeInfo {
  return { volumeId: volumeID, name, sizeMB, createdAt: dateOf(createdAt) }
}

export function detailOf(wire: Wire['VolumeDetail']): VolumeAndToken {
  return { ...infoOf(wire), token: wire.token, usedMB: wire.usedMB, sandboxIds: wire.sandboxIDs }
}

export function entryOf(wire: components['schemas']['VolumeEntry']): VolumeEntryStat {
  const [atime, mtime, ctime] = [dateOf(wire.atime), dateOf(wire.mtime), dateOf(wire.ctime)]
  return { ...wire, type: wire.type as VolumeFileType, atime, mtime, ctime }
}
