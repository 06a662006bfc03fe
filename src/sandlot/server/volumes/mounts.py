"""The server's own mounts of volumes, each kept a moment for the next request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent import futures
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from sandlot.server.errors import NotFound, Unavailable
from sandlot.server.runtime import volumes as filesystem

T = TypeVar("T")

_LINGER_SECONDS = 2
_THREADS = 4

log = logging.getLogger(__name__)


class _Mount:
    def __init__(self, image: Path) -> None:
        # Its own, so that a volume whose guests keep it busy delays no other.
        self.threads = futures.ThreadPoolExecutor(_THREADS, thread_name_prefix="volume")
        self.visits = 0
        self.deleted = False
        self.timer: asyncio.TimerHandle | None = None
        self._held = ExitStack()
        self._mounting = self.threads.submit(self._held.enter_context, filesystem.mount(image))
        self.root = asyncio.wrap_future(self._mounting)

    def release(self, held: ExitStack, last: futures.Future[Any] | None) -> asyncio.Future[None]:
        """A cancelled call goes on in its thread, so its descriptors must outlast it."""

        def close() -> None:
            futures.wait([last] if last else [])
            held.close()

        return asyncio.wrap_future(self.threads.submit(close))

    def close(self) -> asyncio.Future[None]:
        closed = self.release(self._held, self._mounting)
        self.threads.shutdown(wait=False)
        return closed


class Visit:
    """One request's use of a mount. What it enters into `held` is released on a thread."""

    def __init__(self, mount: _Mount, root: int) -> None:
        self.root = root
        self.held = ExitStack()
        self._mount = mount
        self._last: futures.Future[Any] | None = None

    async def run(self, work: Callable[[], T]) -> T:
        """Calls must not overlap."""
        if self._mount.deleted:
            raise NotFound("the volume was deleted meanwhile")
        self._last = running = self._mount.threads.submit(work)
        return await asyncio.wrap_future(running)

    def end(self) -> asyncio.Future[None]:
        return self._mount.release(self.held, self._last)


class Mounts:
    def __init__(self) -> None:
        self._mounts: dict[Path, _Mount] = {}
        self._closing: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def visit(self, image: Path) -> AsyncIterator[Visit]:
        if (mount := self._mounts.get(image)) is None:
            mount = self._mounts[image] = _Mount(image)
        if mount.timer:
            mount.timer.cancel()
        mount.visits += 1
        try:
            visit = Visit(mount, await asyncio.shield(mount.root))
        except BaseException as error:
            self._leave(image, linger=False)
            if not isinstance(error, OSError):
                raise
            if mount.deleted:
                raise NotFound("the volume was deleted meanwhile") from None
            log.error("cannot mount %s: %s", image, error)
            raise Unavailable(f"the volume cannot be opened: {error.strerror}") from error
        try:
            yield visit
        finally:
            ended = visit.end()
            ended.add_done_callback(lambda _: self._leave(image, linger=not mount.deleted))
            await asyncio.shield(ended)

    def _leave(self, image: Path, linger: bool) -> None:
        mount = self._mounts[image]
        mount.visits -= 1
        if mount.visits == 0 and linger:
            loop = asyncio.get_running_loop()
            mount.timer = loop.call_later(_LINGER_SECONDS, self._close_if_idle, image)
        else:
            self._close_if_idle(image)

    def _close_if_idle(self, image: Path) -> None:
        if (mount := self._mounts[image]).visits:
            return
        if mount.timer:
            mount.timer.cancel()
        self._closing.add(closed := self._mounts.pop(image).close())
        closed.add_done_callback(self._closing.discard)

    def has(self, image: Path) -> bool:
        return image in self._mounts

    def evict(self, image: Path) -> None:
        """For a volume that has been deleted. Its visits fail at their next step."""
        if mount := self._mounts.get(image):
            mount.deleted = True
            self._close_if_idle(image)

    async def close(self) -> None:
        for image in list(self._mounts):
            self._close_if_idle(image)
        await asyncio.gather(*self._closing)
