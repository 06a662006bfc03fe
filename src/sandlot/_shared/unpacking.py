"""Unpacks a tar archive that a sandbox made, and so may be hostile.

`tarfile` only parses. Every name is checked here, and every folder on the way to it is looked at
just before it is used, so nothing is written through a symlink, whether new or old.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from sandlot._shared.entries import TransferResult
from sandlot._shared.ignore import Ignore

MAX_MEMBERS = 1_000_000
_MAX_NAME = 4096
_MAX_READ = 1 << 20
_MAX_HEADERS = 1 << 30
_FOLDER_BYTES = 4096


class UnsafeArchive(Exception):
    pass


class _Bounded:
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell, self._read = file.seek, file.tell, file.read
        self.allowance = _MAX_HEADERS

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if not 0 <= size <= _MAX_READ or self.allowance < 0:
            raise UnsafeArchive("its headers are too large")
        return self._read(size)


def _parts(name: str) -> tuple[str, ...]:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    leaves = name.startswith("/") or ".." in parts or "\0" in name
    if os.name == "nt":
        leaves |= any(
            set(part) & set("\\:")
            or part.endswith((".", " "))
            or PureWindowsPath(part).is_reserved()
            for part in parts
        )
    if leaves or len(name) > _MAX_NAME:
        raise UnsafeArchive(f"the name {name[:200]!r} does not stay inside the folder")
    return parts


def _is_real_folder(path: Path) -> bool:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0)


class _Unpacker:
    def __init__(self, root: Path) -> None:
        self.result = TransferResult(0, 0, [])
        self._root = root
        self._folders: list[tuple[Path, tarfile.TarInfo]] = []

    def _folder(self, parts: tuple[str, ...]) -> Path:
        """Folders are never removed, so the path stays as safe as it is now."""
        path = self._root
        for part in parts:
            if not _is_real_folder(path := path / part):
                path.unlink(missing_ok=True)
                path.mkdir()
        return path

    def _vacated(self, parts: tuple[str, ...]) -> Path:
        """The old file may be a hard link to one outside, so it is replaced, never overwritten."""
        path = self._folder(parts[:-1]) / parts[-1]
        path.unlink(missing_ok=True)
        return path

    def add(
        self, parts: tuple[str, ...], member: tarfile.TarInfo, content: IO[bytes] | None
    ) -> None:
        if member.isdir():
            path = self._folder(parts)
            with suppress(PermissionError):  # an earlier download may have left it read-only
                path.chmod(0o700)
            self._folders.append((path, member))
        elif member.issym():
            self._vacated(parts).symlink_to(member.linkname)
        elif content:
            with (path := self._vacated(parts)).open("xb") as file:
                shutil.copyfileobj(content, file, _MAX_READ)
                self.result.bytes += file.tell()
            _set_attributes(path, member)
            self.result.files += 1
        else:
            self.result.skipped.append("/".join(parts))

    def finish(self) -> None:
        for path, member in sorted(self._folders, key=lambda pair: -len(pair[0].parts)):
            with suppress(PermissionError):
                _set_attributes(path, member)


def _set_attributes(path: Path, member: tarfile.TarInfo) -> None:
    with suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime))
    path.chmod(member.mode & 0o777)


def _wanted(
    archive: tarfile.TarFile, ignore: Ignore, max_bytes: int
) -> Iterator[tuple[tuple[str, ...], tarfile.TarInfo, tarfile.TarInfo]]:
    """Each member's name, itself, and the member that holds its content. Links become copies."""
    files: dict[tuple[str, ...], tarfile.TarInfo] = {}
    ignored: set[tuple[str, ...]] = set()
    folders: set[int] = set()  # those that are only implied count too
    for count, member in enumerate(archive):
        if archive.pax_headers:  # tarfile would copy it into every member
            raise UnsafeArchive("it has a global header")
        member.pax_headers = {}
        parts, source = _parts(member.name), member
        for depth in range(len(parts) - 1, 0, -1):
            if (folder := hash(parts[:depth])) in folders:
                break
            folders.add(folder)
            max_bytes -= _FOLDER_BYTES
        if max(count, len(folders)) >= MAX_MEMBERS:
            raise UnsafeArchive(f"it has more than {MAX_MEMBERS:,} entries")
        if member.isreg():
            files[parts] = member
        elif member.islnk():
            if (linked := files.get(_parts(member.linkname))) is None:
                raise UnsafeArchive(f"the hard link {member.name[:200]!r} leads to no file in it")
            source = linked
        if parts[:-1] in ignored or (parts and ignore.matches("/".join(parts), member.isdir())):
            ignored.add(parts)
        elif parts:
            if (max_bytes := max_bytes - source.size) < 0 or source.size < 0:
                raise UnsafeArchive("its content is larger than `max_bytes`")
            yield parts, member, source


def unpack(file: IO[bytes], root: Path, ignore: Ignore, max_bytes: int) -> TransferResult:
    """Checks all of the archive before it writes any of it."""
    unpacker, bounded = _Unpacker(root), _Bounded(file)
    try:
        with tarfile.open(fileobj=cast(Any, bounded), mode="r:") as archive:
            members = list(_wanted(archive, ignore, max_bytes))
            bounded.allowance = 2 * max_bytes + _MAX_READ
            for parts, member, source in members:
                unpacker.add(parts, member, archive.extractfile(source) if source.isreg() else None)
    except (tarfile.TarError, ValueError, RecursionError, OverflowError) as error:
        raise UnsafeArchive(f"it is not a valid tar archive: {error}") from error
    finally:
        unpacker.finish()
    return unpacker.result
