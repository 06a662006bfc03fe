"""A backup, or a folder in a blob store: a tar archive in zstd, and then its SHA-256.

The digest is in a frame that zstd skips, so `tar --zstd` reads the file too. GNU tar does the
archiving, since Python's tarfile cannot write sparse files.
"""

import hashlib
import os
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

import zstandard

from sandlot._local import SetupError
from sandlot.server import programs

Advance = Callable[[int], object]  # takes a count of bytes

_PIECE = 1 << 20
_LABEL = b"sandlot backup 1"
_DIGEST_BYTES = 32
_TRAILER = struct.pack("<II", 0x184D2A50, len(_LABEL) + _DIGEST_BYTES) + _LABEL


def write(target: BinaryIO, parts: Iterable[tuple[Path, Iterable[Path]]], advance: Advance) -> None:
    """Each part is a folder, and the paths beneath it to take. A link counts as what it names."""
    digest = hashlib.sha256()
    compressor = zstandard.ZstdCompressor(level=1, threads=-1).compressobj()

    def put(data: bytes) -> None:
        digest.update(data)
        target.write(data)

    options = ["--create", "--format=gnu", "--sparse", "--dereference", "--hard-dereference"]
    options += ["--no-recursion", "--null"]
    with tempfile.TemporaryDirectory() as lists:
        for number, (folder, paths) in enumerate(parts):
            names = Path(lists, str(number))
            names.write_bytes(b"".join(bytes(each.relative_to(folder)) + b"\0" for each in paths))
            options += [f"--directory={folder}", f"--files-from={names}"]
        with _tar(*options) as (_, output):
            while piece := output.read(_PIECE):
                put(compressor.compress(piece))
                advance(len(piece))
    put(compressor.flush())
    target.write(_TRAILER + digest.digest())


def verify(source: BinaryIO, advance: Advance) -> None:
    fix = "Nothing was restored. Copy it here again, or use another backup."
    left = source.seek(0, os.SEEK_END) - len(_TRAILER) - _DIGEST_BYTES
    source.seek(max(0, left))
    trailer = source.read()
    source.seek(0)
    if not trailer.startswith(_TRAILER):
        if source.read(4) == zstandard.FRAME_HEADER:
            raise SetupError(f"{source.name} is cut short, or is not a Sandlot backup", fix)
        raise SetupError(f"{source.name} is not a Sandlot backup", "`sandlot backup` makes one.")
    digest = hashlib.sha256()
    while piece := source.read(min(left, _PIECE)):
        digest.update(piece)
        left -= len(piece)
        advance(len(piece))
    if trailer != _TRAILER + digest.digest():
        raise SetupError(f"{source.name} is damaged: its checksum is wrong", fix)


def extract(source: BinaryIO, folder: Path, advance: Advance) -> None:
    source.seek(0)
    reader = zstandard.ZstdDecompressor().stream_reader(source, closefd=False)
    options = "--extract", "--no-same-owner", "--keep-old-files", f"--directory={folder}"
    read = 0
    with _tar(*options) as (feed, _), suppress(BrokenPipeError):  # tar says why
        try:
            while piece := memoryview(reader.read(_PIECE)):
                while piece:
                    piece = piece[feed.write(piece) :]
                advance(source.tell() - read)
                read = source.tell()
        except zstandard.ZstdError as error:
            raise SetupError(f"{source.name} is damaged: {error}") from error


@contextmanager
def _tar(*options: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yields its stdin and stdout. It gets no variables, since TAR_OPTIONS would change it."""
    if not (program := programs.installed("tar")):
        raise SetupError("GNU tar is not installed", "Run: sudo apt-get install tar")
    pipe, command = subprocess.PIPE, [program, "--file=-", *options]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=errors, env={}) as tar:
            assert tar.stdin is not None
            assert tar.stdout is not None
            try:
                yield tar.stdin, tar.stdout
            except BaseException:
                tar.kill()
                raise
        if tar.returncode != 0:  # as it is if a file changed while it was being read
            errors.seek(0)
            said = errors.readline(2000).decode(errors="replace").strip()
            raise SetupError(said or f"tar ended with status {tar.returncode}")
