"""Work that must not be left half done."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Work:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def see_through(self, work: Coroutine[None, None, T]) -> T:
        """Runs `work` to its end even if the caller goes away."""
        return await asyncio.shield(self.spawn(work))

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
