"""A local folder as a tar archive, made as it is sent."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sandlot._shared.entries import TransferResult
from sandlot._shared.ignore import Ignore

_PIECE = 1 << 20


def content(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        if not (piece := file.read(min(size, _PIECE))):
            raise OSError(f"{file.name} shrank while it was being read")
        size -= len(piece)
        yield piece


def in_pieces(blocks: Iterator[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for block in blocks:
        buffer += block
        if len(buffer) > _PIECE:
            yield bytes(buffer[:_PIECE])
            del buffer[:_PIECE]
    yield bytes(buffer)


class Archive:
    def __init__(self, root: Path, ignore: Ignore) -> None:
        self.result = TransferResult(0, 0, [])
        self.total_bytes = 0
        self._root = root
        self._members: list[tarfile.TarInfo] = []
        # tar sets a folder's mode and time on leaving it, so each must be followed by its content.
        pending = self._children("", ignore)
        while pending:
            self._members.append(member := pending.pop())
            if member.isdir():
                pending += self._children(f"{member.name}/", ignore)

    def _children(self, prefix: str, ignore: Ignore) -> list[tarfile.TarInfo]:
        members = []
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                member, status = (
                    tarfile.TarInfo(prefix + entry.name),
                    entry.stat(follow_symlinks=False),
                )
                if ignore.matches(member.name, stat.S_ISDIR(status.st_mode)):
                    continue
                member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
                if stat.S_ISDIR(status.st_mode):
                    member.type = tarfile.DIRTYPE
                elif stat.S_ISLNK(status.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry)  # noqa: PTH115
                elif stat.S_ISREG(status.st_mode):
                    self.total_bytes += status.st_size
                else:
                    self.result.skipped.append(member.name)
                    continue
                members.append(member)
        return sorted(members, key=lambda member: member.name, reverse=True)

    def _blocks(self) -> Iterator[bytes]:
        for member in self._members:
            if not member.isreg():
                yield member.tobuf(tarfile.GNU_FORMAT)
                continue
            with (self._root / member.name).open("rb") as file:
                member.size = os.fstat(file.fileno()).st_size
                yield member.tobuf(tarfile.GNU_FORMAT)
                for piece in content(file, member.size):
                    self.result.bytes += len(piece)
                    yield piece
            self.result.files += 1
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def pieces(self) -> Iterator[bytes]:
        return in_pieces(self._blocks())
