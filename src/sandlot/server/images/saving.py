"""Writing a download to disk, off the event loop."""

import asyncio
import errno
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sandlot.server.errors import DiskFull

_BATCH = 1 << 20


class Sink:
    def __init__(self, file: BinaryIO) -> None:
        self.size = 0
        self._file = file
        self._hash = hashlib.sha256()
        self._pending = bytearray()

    def _store(self) -> None:
        self._hash.update(self._pending)
        self._file.write(self._pending)
        self._file.flush()
        self._pending.clear()

    async def add(self, data: bytes) -> None:
        self.size += len(data)
        self._pending += data
        if len(self._pending) >= _BATCH:
            await asyncio.to_thread(self._store)

    async def restart(self) -> None:
        if self.size:
            self.size, self._hash, self._pending = 0, hashlib.sha256(), bytearray()
            await asyncio.to_thread(lambda: self._file.truncate(self._file.seek(0)))

    async def finish(self) -> str:
        """The SHA-256 of it all, in hex."""
        await asyncio.to_thread(self._store)
        return self._hash.hexdigest()


def _discard(file: BinaryIO, target: Path) -> None:
    target.unlink(missing_ok=True)
    with suppress(OSError):
        file.close()


@asynccontextmanager
async def saving(target: Path) -> AsyncIterator[Sink]:
    """If the block fails or is cancelled, the file is removed."""
    file = target.open("wb")  # in a thread, it could appear after a cancellation
    try:
        yield Sink(file)
    except BaseException as error:
        await asyncio.shield(asyncio.to_thread(_discard, file, target))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull("the server's disk filled during a download") from None
        raise
    file.close()
