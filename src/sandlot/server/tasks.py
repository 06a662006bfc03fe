"""Running tasks: to their end, or again and again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from sandlot.server.errors import Unavailable

T = TypeVar("T")

log = logging.getLogger(__name__)


async def uncancelled(work: Coroutine[Any, Any, T]) -> T:
    """A cancellation takes effect once `work` has ended."""
    task = asyncio.create_task(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        task.exception()  # or it would be logged as never seen
        raise cancellation
    return task.result()


async def every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await duty()
        except (Unavailable, OSError) as error:
            log.error("%s failed: %s", duty.__name__, error)
        except Exception:
            log.exception("%s failed", duty.__name__)
