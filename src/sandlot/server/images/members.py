"""Finding files in an uncompressed tar, without unpacking it."""

import io
import posixpath
import tarfile
from typing import BinaryIO, cast

from sandlot.server.errors import InvalidArgument, TooLarge
from sandlot.server.images import documents

MAX_MEMBERS = 20_000
_MAX_HEADER = 16 << 10
_MAX_LINKS = 8


class _Headers:
    """tarfile would read an extended header of any size into memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER:
            raise tarfile.ReadError
        return self._file.read(size)


def _normal(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


class Members:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._by_name: dict[str, tarfile.TarInfo] = {}
        self._length = file.seek(0, io.SEEK_END)
        file.seek(0)
        try:
            with tarfile.TarFile(fileobj=cast(BinaryIO, _Headers(file)), encoding="utf-8") as tar:
                for number, member in enumerate(tar):
                    if number >= MAX_MEMBERS:
                        raise TooLarge(
                            f"the archive has more than {MAX_MEMBERS} entries, so it is not an "
                            "image: make one with `docker save`, not `docker export`"
                        )
                    self._by_name[_normal(member.name)] = member
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError):
            raise InvalidArgument("the archive is not a tar file, or is cut short") from None

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def find(self, name: str) -> tuple[int, int]:
        """A file's size and offset. Links are followed, within the archive."""
        path = _normal(name)
        for _ in range(_MAX_LINKS):
            if (member := self._by_name.get(path)) is None:
                break
            if member.issym():
                path = _normal(posixpath.join(posixpath.dirname(path), member.linkname))
            elif member.islnk():
                path = _normal(member.linkname)
            elif member.isreg() and not member.issparse():
                if not 0 <= member.size <= self._length - member.offset_data:
                    raise InvalidArgument("the archive is cut short")
                return member.size, member.offset_data
            else:
                break
        raise InvalidArgument(f"the archive lacks the file {documents.shown(name)}")

    def read(self, name: str) -> bytes:
        size, offset = self.find(name)
        documents.check_size(size, f"the archive's {documents.shown(name)}")
        self._file.seek(offset)
        return self._file.read(size)
