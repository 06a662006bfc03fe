"""The filesystem service's replies, as the SDK's own types."""

from datetime import UTC, datetime

from sandlot._gen import filesystem_pb as pb
from sandlot._shared.entries import EntryInfo, FilesystemEvent, FilesystemEventType, FileType

SERVICE = "/filesystem.Filesystem/"

_TYPES = {pb.FileType.FILE: FileType.FILE, pb.FileType.DIRECTORY: FileType.DIR}


def entry(message: pb.EntryInfo | None) -> EntryInfo:
    message = message or pb.EntryInfo()
    kind, time, is_link = _TYPES.get(message.type), message.modified_time, message.is_symlink
    modified = datetime.fromtimestamp(time.seconds if time else 0, UTC)
    return EntryInfo(
        name=message.name,
        type=FileType.SYMLINK if is_link else kind,
        path=message.path,
        metadata=dict(message.metadata) or None,
        size=message.size,
        mode=message.mode,
        permissions=message.permissions,
        owner=message.owner,
        group=message.group,
        modified_time=modified.replace(microsecond=time.nanos // 1000 if time else 0),
        symlink_target=message.symlink_target if is_link else None,
        symlink_target_type=kind if is_link and kind is not FileType.SYMLINK else None,
    )


def event(message: pb.FilesystemEvent) -> FilesystemEvent:
    kind = FilesystemEventType[message.type.name]
    return FilesystemEvent(message.name, kind, entry(message.entry) if message.entry else None)
