/** The filesystem service's replies, as the SDK's own types. */
import * as wire from '../gen/filesystem_pb.js'
import { type EntryInfo, type FilesystemEvent, FilesystemEventType, FileType } from './types.js'

const TYPES = new Map([
  [wire.FileType.FILE, FileType.FILE],
  [wire.FileType.DIRECTORY, FileType.DIR],
])

export function entryOf(message?: wire.EntryInfo): EntryInfo {
  if (!message) throw new TypeError('the reply has no entry')
  const { name, path, mode, permissions, owner, group, modifiedTime: time, metadata } = message
  const type = TYPES.get(message.type)
  return {
    name,
    type: message.isSymlink ? FileType.SYMLINK : type,
    path,
    size: Number(message.size),
    mode,
    permissions,
    owner,
    group,
    modifiedTime: time && new Date(Number(time.seconds) * 1000 + time.nanos / 1e6),
    ...(message.isSymlink && { symlinkTarget: message.symlinkTarget, symlinkTargetType: type }),
    ...(Object.keys(metadata).length > 0 && { metadata }),
  }
}

export function eventOf({ name, type, entry }: wire.FilesystemEvent): FilesystemEvent {
  const kind = wire.EventType[type] as keyof typeof FilesystemEventType
  return { name, type: FilesystemEventType[kind], entry: entry && entryOf(entry) }
}
