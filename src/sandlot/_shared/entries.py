"""What the SDK takes and returns about files."""

from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import IO, Any, Literal, TypedDict

WriteData = str | bytes | bytearray | memoryview | IO[Any] | Iterable[bytes]
AsyncWriteData = str | bytes | bytearray | memoryview | IO[Any] | AsyncIterable[bytes]


class WriteEntry(TypedDict):
    path: str
    data: WriteData | AsyncWriteData


class FileType(Enum):
    FILE = "file"
    DIR = "dir"
    SYMLINK = "symlink"


@dataclass
class WriteInfo:
    name: str
    type: FileType | None
    """None for a FIFO, socket or device."""
    path: str
    metadata: dict[str, str] | None = field(default=None, kw_only=True)


@dataclass
class EntryInfo(WriteInfo):
    size: int
    mode: int
    """The permission bits; of its target, for a symlink."""
    permissions: str
    owner: str
    group: str
    modified_time: datetime
    symlink_target: str | None = None
    """Fully resolved."""
    symlink_target_type: Literal[FileType.FILE, FileType.DIR] | None = None


class FilesystemEventType(Enum):
    CHMOD = "chmod"
    CREATE = "create"
    REMOVE = "remove"
    RENAME = "rename"
    WRITE = "write"


@dataclass
class FilesystemEvent:
    name: str
    """Relative to the watched folder."""
    type: FilesystemEventType
    entry: EntryInfo | None = None


class ChangeKind(Enum):
    ADDED = "added"
    CHANGED = "changed"
    DELETED = "deleted"


@dataclass
class FileChange:
    """One difference between a sandbox's files and its template's."""

    path: str
    kind: ChangeKind
    type: FileType | None


@dataclass
class TransferProgress:
    """How much of a folder or an export has been moved. A download's total is not known ahead."""

    bytes: int
    total_bytes: int | None


@dataclass
class TransferResult:
    files: int
    """Regular files, hard links included."""
    bytes: int
    skipped: list[str]
    """FIFOs, sockets and devices, which are not copied."""
