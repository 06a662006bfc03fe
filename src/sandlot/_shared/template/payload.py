"""What is uploaded for a build. Each is read once for its hash, and again if it must be sent."""

import hashlib
import os
import stat
import tarfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from sandlot._shared import packing
from sandlot._shared.template.context import Selection
from sandlot.exceptions import FileUploadException

Note = Callable[[bytes], None]
Block = bytes | tarfile.TarInfo  # a header is slow to encode, and the hash does not need that


def _compressed(pieces: Iterator[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    yield from map(deflater.compress, pieces)
    yield deflater.flush()


class Payload(ABC):
    def __init__(self, label: str, size: int, gzip: bool | None, force: bool) -> None:
        self.label = label
        self.size = size
        self.gzip = gzip
        self.force = force

    @abstractmethod
    def _blocks(self, note: Note) -> Iterator[Block]:
        """What to send. What the hash covers goes to `note`."""

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256()
        for _ in self._blocks(digest.update):
            pass
        return digest.hexdigest()

    def _verified(self) -> Iterator[bytes]:
        """It fails before its end, or the server would keep other content under this hash."""
        digest = hashlib.sha256()
        for block in self._blocks(digest.update):
            yield block if isinstance(block, bytes) else block.tobuf(tarfile.GNU_FORMAT)
        if digest.hexdigest() != self.hash:
            raise FileUploadException(
                f"{self.label} changed while it was being read",
                hint="Build again once nothing is writing to it, or add it to .dockerignore.",
            )

    def pieces(self, is_remote: bool) -> Iterator[bytes]:
        pieces = packing.in_pieces(self._verified())
        return _compressed(pieces) if (is_remote if self.gzip is None else self.gzip) else pieces


class WholeFile(Payload):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name, path.stat().st_size, gzip=False, force=False)
        self._path = path

    def _blocks(self, note: Note) -> Iterator[Block]:
        with self._path.open("rb") as file:
            for piece in packing.content(file, self.size):
                note(piece)
                yield piece


class Bundle(Payload):
    """A tar of files. Its hash covers their names, modes, links and content, but not times."""

    def __init__(
        self, label: str, selection: Selection, gzip: bool | None = None, force: bool = False
    ) -> None:
        sizes = (each.st_size for each in selection.entries.values() if stat.S_ISREG(each.st_mode))
        super().__init__(label, sum(sizes), gzip, force)
        self._selection = selection

    def _member(self, name: str, status: os.stat_result) -> tarfile.TarInfo:
        member = tarfile.TarInfo(name)
        # Windows has no modes, and this is what Docker gives its files.
        member.mode = 0o755 if os.name == "nt" else stat.S_IMODE(status.st_mode)
        member.mtime = int(status.st_mtime)
        if stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(status.st_mode):
            target = os.readlink(self._selection.root / name)  # noqa: PTH115
            member.type, member.linkname = tarfile.SYMTYPE, target.replace(os.sep, "/")
        else:
            member.size = status.st_size
        return member

    def _blocks(self, note: Note) -> Iterator[Block]:
        root, entries = self._selection.root, self._selection.entries
        for name in sorted(entries, key=lambda name: name.split("/")):
            member = self._member(name, entries[name])
            note(ascii((name, member.type, member.mode, member.linkname, member.size)).encode())
            yield member
            if member.size:
                with (root / name).open("rb") as file:
                    for piece in packing.content(file, member.size):
                        note(piece)
                        yield piece
                yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)
