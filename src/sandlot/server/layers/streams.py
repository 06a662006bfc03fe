"""Reading an archive's bytes: a part of a file, decompressed, counted and hashed."""

import bz2
import gzip
import hashlib
import lzma
import os
import zlib
from collections.abc import Callable
from typing import Any

import zstandard

from sandlot.server.errors import InvalidArgument, TooLarge

# Text shrinks about 10 times, and zeros 1,000 times or more.
MAX_RATIO, ANY_RATIO_BYTES = 200, 1 << 30

_CHUNK = 1 << 20
_DAMAGED = (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_DECODERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": lambda raw: gzip.GzipFile(fileobj=raw),
    b"\x28\xb5\x2f\xfd": lambda raw: zstandard.ZstdDecompressor().stream_reader(
        raw, read_across_frames=True
    ),
    b"\xfd7zXZ\0": lzma.LZMAFile,
    **{b"BZh%d1AY&SY" % level: bz2.BZ2File for level in range(1, 10)},
}


class Hashed:
    """Reads ahead in large pieces, since tar is read in small ones."""

    def __init__(self, pull: Callable[[], bytes]) -> None:
        self._pull = pull
        self._hash = hashlib.sha256()
        self._chunk, self._at = b"", 0

    def _advance(self) -> bool:
        self._chunk, self._at = self._pull(), 0
        self._hash.update(self._chunk)
        return bool(self._chunk)

    def peek(self) -> bytes:
        if self._at == len(self._chunk):
            self._advance()
        return self._chunk[self._at :]

    def read(self, size: int) -> bytes:
        """Fewer only at the end."""
        pieces = []
        while size and (self._at < len(self._chunk) or self._advance()):
            pieces.append(piece := self._chunk[self._at : self._at + size])
            self._at += len(piece)
            size -= len(piece)
        return b"".join(pieces)

    def digest(self) -> str:
        """Of all of it, read or not."""
        while self._advance():
            pass
        return f"sha256:{self._hash.hexdigest()}"


def part_of(fd: int, offset: int, size: int) -> Hashed:
    end = offset + size

    def pull() -> bytes:
        nonlocal offset
        chunk = os.pread(fd, min(_CHUNK, end - offset), offset)
        offset += len(chunk)
        return chunk

    return Hashed(pull)


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECODERS))


def most_unpacked(size: int, max_bytes: int) -> int:
    return min(max_bytes, ANY_RATIO_BYTES + MAX_RATIO * size)


def least_packed(size: int) -> int:
    return -((ANY_RATIO_BYTES - size) // MAX_RATIO)


def too_large(size: int, max_bytes: int) -> TooLarge:
    if most_unpacked(size, max_bytes) < max_bytes:
        return TooLarge(f"it expands more than {MAX_RATIO} times, as a decompression bomb does")
    return TooLarge(f"it expands to more than {max_bytes >> 20:,} MiB")


def decompressed(raw: Hashed, size: int, max_bytes: int) -> Hashed:
    """`raw` itself, if it is not compressed."""
    head, room = raw.peek(), most_unpacked(size, max_bytes)
    if not is_compressed(head):
        return raw
    decoder = next(make for magic, make in _DECODERS.items() if head.startswith(magic))(raw)

    def pull() -> bytes:
        nonlocal room
        try:
            chunk: bytes = decoder.read(_CHUNK)
        except _DAMAGED as error:
            raise InvalidArgument(f"it is damaged or cut short: {error}") from None
        if (room := room - len(chunk)) < 0:
            raise too_large(size, max_bytes)
        return chunk

    return Hashed(pull)
