"""The event loop of cells that await. Its tasks also run between cells."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class Loop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def __call__(self, work: Coroutine[Any, Any, Any]) -> Any:
        import asyncio  # which takes longer than all the rest of a plain kernel's start

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)  # asyncio.run unsets it
        task = self._loop.create_task(work)
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and would go on in the next cell
                self._loop.run_until_complete(asyncio.wait([task]))

    def run_until_readable(self, descriptor: int) -> None:
        if (loop := self._loop) is None or loop.is_closed():
            return
        loop.add_reader(descriptor, loop.stop)
        with suppress(KeyboardInterrupt, SystemExit):  # a task's
            loop.run_forever()
        loop.remove_reader(descriptor)
