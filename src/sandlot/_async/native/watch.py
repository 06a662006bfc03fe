"""Watching a folder, with a task that passes on its events."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Self

from sandlot._async.link import AsyncLink
from sandlot._async.native.backend import notify
from sandlot._async.native.handles import spawn
from sandlot._async.watcher import OPERATION, AsyncWatcher
from sandlot._shared.entries import FilesystemEvent
from sandlot._shared.results import OutputHandler
from sandlot.exceptions import SandlotException, TimeoutException

_LONGEST_POLL = 60
_FAREWELL_SECONDS = 5


class AsyncWatchHandle:
    """A watch that is running. As a context manager, it stops on exit."""

    def __init__(
        self,
        watcher: AsyncWatcher,
        on_event: OutputHandler[FilesystemEvent],
        on_exit: OutputHandler[Exception | None] | None,
        timeout: float | None,
    ) -> None:
        self._watcher = watcher
        self._stopped = False
        self._polling = False
        self._exited = asyncio.Event()
        self._task = spawn(self._run(on_event, on_exit, timeout))

    async def _run(
        self,
        on_event: OutputHandler[FilesystemEvent],
        on_exit: OutputHandler[Exception | None] | None,
        timeout: float | None,
    ) -> None:
        link, failure = self._watcher.link, None
        deadline = time.monotonic() + (timeout or math.inf)
        self._polling = True
        try:
            while not self._stopped:
                if (left := deadline - time.monotonic()) <= 0:
                    message = f"the watch reached its timeout of {timeout:g} s"
                    raise link.call(OPERATION).error(TimeoutException, message)
                for event in await self._watcher.poll(
                    None, min(left, link.keepalive, _LONGEST_POLL)
                ):
                    if not self._stopped:
                        await notify(on_event, event)
        except Exception as error:
            failure = error
        finally:
            self._polling = False
            try:
                await notify(on_exit, failure)
            finally:
                self._exited.set()
                await self._remove()

    async def _remove(self) -> None:
        with suppress(SandlotException):
            try:
                await asyncio.sleep(0)  # so that `stop` returns first
                await self._watcher.remove(_FAREWELL_SECONDS)
            except asyncio.CancelledError:  # `asyncio.run` is ending, and waits for this
                await self._watcher.remove(_FAREWELL_SECONDS)
                raise

    async def stop(self) -> None:
        """Ends the watch, and waits for `on_exit`. A handler may call this too."""
        self._stopped = True
        if self._task is not asyncio.current_task() and not self._task.done():
            if self._polling:
                self._polling = False
                self._task.cancel()
            await self._exited.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()


class AsyncWatching:
    _link: AsyncLink

    async def watch_dir(
        self,
        path: str,
        on_event: OutputHandler[FilesystemEvent],
        on_exit: OutputHandler[Exception | None] | None = None,
        user: str | None = None,
        request_timeout: float | None = None,
        timeout: float | None = 60,
        recursive: bool = False,
        include_entry: bool = False,
        allow_network_mounts: bool = False,
    ) -> AsyncWatchHandle:
        """Calls `on_event` once for each change in a folder, across broken connections too.

        Args:
            on_exit: Is called at the end, with the error, or None after `stop`. A pause ends it.
            timeout: Seconds until it ends with `TimeoutException`: 60, or 0 for no limit.
            recursive: Also watches the folders beneath, new ones included.
            include_entry: Gives events the file's `EntryInfo`, if it still exists.
            allow_network_mounts: Changes nothing, since a sandbox has none.

        Raises:
            FileNotFoundException: If the folder does not exist.
            InvalidArgumentException: If it is not a folder.
        """
        timeout = self._link.call(OPERATION).seconds(timeout, "timeout")
        watcher = await AsyncWatcher.create(
            self._link, path, user, request_timeout, recursive, include_entry
        )
        return AsyncWatchHandle(watcher, on_event, on_exit, timeout)
