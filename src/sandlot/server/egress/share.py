"""Keeps the work that one guest causes to a share of the event loop's time."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_SHARE = 0.2
_CREDIT_SECONDS = 0.1


class Share:
    def __init__(self) -> None:
        self._paid_at = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For work that does not await. It first waits out what earlier work has cost."""
        while (owed := self._paid_at - time.monotonic() - _CREDIT_SECONDS) > 0:  # noqa: ASYNC110
            await asyncio.sleep(max(owed, 0.01))
        began = time.thread_time()
        try:
            yield
        finally:
            cost = (time.thread_time() - began) / _SHARE
            self._paid_at = max(self._paid_at, time.monotonic()) + cost
