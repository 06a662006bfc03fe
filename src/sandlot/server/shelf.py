"""A node's way to its cluster's blob store. What it puts there, any node can have.

A blob is stored before any row names it, and is deleted when none does and it is an hour old.
"""

import asyncio
import errno
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from sandlot._local import SetupError
from sandlot.server.blobs import Blobs, archive, digest_of
from sandlot.server.blobs.stores import BlobStore
from sandlot.server.errors import DiskFull, Unavailable
from sandlot.server.folder import publish
from sandlot.server.model import SECOND, Build, now
from sandlot.server.store import Store
from sandlot.server.store import blobs as rows
from sandlot.server.tasks import uncancelled

T = TypeVar("T")

GRACE = 3600 * SECOND
_TRANSFERS = 8

log = logging.getLogger(__name__)


class Shelf:
    """Its failures are Unavailable or DiskFull. A cancellation waits for the transfer in hand."""

    def __init__(self, blobs: BlobStore, store: Store, scratch: Path) -> None:
        self.on_fetch: list[Callable[[Path], object]] = []  # of a file
        self._blobs = blobs
        self._store = store
        self._scratch = scratch
        self._threads = ThreadPoolExecutor(_TRANSFERS, thread_name_prefix="shelf")
        self._fetching = WeakValueDictionary[Path, asyncio.Lock]()

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        async def run() -> T:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

        try:
            return await uncancelled(run())
        except (OSError, SetupError) as error:
            log.error("the blob store failed: %s", error)  # whose words name the operator's hosts
            if (number := getattr(error, "errno", None)) == errno.ENOSPC:
                raise DiskFull("the host's disk is full") from error
            why = {errno.EBADMSG: "has a damaged copy", errno.ENOENT: "lacks a part"}
            said = why.get(number or 0, "cannot be reached, or refused")
            raise Unavailable(f"the cluster's blob store {said}; see the server's log") from error

    @asynccontextmanager
    async def workplace(self) -> AsyncIterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix="shelf-", dir=self._scratch))
        try:
            yield folder
        finally:
            await uncancelled(asyncio.to_thread(shutil.rmtree, folder))

    async def require_reachable(self) -> None:
        await self._run(self._blobs.has, "0" * 64)

    async def put(self, file: Path, digest: str | None = None) -> str:
        """Unless its `digest` is given, that is the file's name."""
        digest = digest or file.name
        async with self._store.lock(f"blob {digest[0]}"):
            await self._store.run(rows.touch, digest)
        if not await self._run(self._blobs.has, digest):
            await self._run(self._blobs.put, digest, file)
        return digest

    def put_at_start(self, build: Build, layers: Blobs) -> Build:
        """Before there is an event loop. Raises SetupError."""
        for digest in build.layers:
            self._store.run_now(rows.touch, digest)
            try:
                self._blobs.put(digest, layers.path(digest))
            except OSError as error:
                raise SetupError(f"the blob store failed: {error}", "Check blobs_url.") from error
        return replace(build, sizes=tuple(layers.path(x).stat().st_size for x in build.layers))

    async def put_all(self, files: Iterable[Path]) -> None:
        for file in files:
            await self.put(file)

    async def pack(self, folder: Path, target: Path, only: Iterable[Path] | None = None) -> str:
        """Of a folder that nothing is changing. Returns the digest, for `put`."""

        def pack() -> str:
            with target.open("wb") as file:
                archive.write(file, [(folder, only or sorted(folder.rglob("*")))], int)
            return digest_of(target)

        return await self._run(pack)

    async def put_folder(self, folder: Path, only: Iterable[Path] | None = None) -> str:
        async with self.workplace() as work:
            return await self.put(work / "archive", await self.pack(folder, work / "archive", only))

    async def fetch(self, file: Path) -> None:
        """Unless it is there. Its name is its digest."""

        def fetch(draft: Path) -> None:
            self._blobs.get(file.name, draft)
            publish(draft, file)

        if await self._obtain(file, fetch):
            for tell in self.on_fetch:
                tell(file)

    async def fetch_folder(self, digest: str, folder: Path) -> None:
        """Unless it is there."""

        def fetch(draft: Path) -> None:
            self._blobs.get(digest, packed := draft.with_name("archive"))
            draft.mkdir(mode=0o700)
            with packed.open("rb") as file:
                archive.extract(file, draft, int)
            publish(draft, folder)

        await self._obtain(folder, fetch)

    async def _obtain(self, path: Path, fetch: Callable[[Path], None]) -> bool:
        async with self._fetching.setdefault(path, asyncio.Lock()):
            if path.exists():  # noqa: ASYNC240
                return False
            async with self.workplace() as work:
                await self._run(fetch, work / "draft")
            return True

    async def collect(self, grace: int = GRACE) -> None:
        since = now() - grace
        for digest in await self._store.read(rows.unnamed, since):
            async with self._store.lock(f"blob {digest[0]}"):
                if await self._store.run(rows.is_idle, digest, since):
                    await self._run(self._blobs.delete, digest)
                    await self._store.run(rows.delete, digest)
