"""One cell, followed to its end over however many connections it takes."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sandlot._async.link import AsyncLink, require_type
from sandlot._async.native.backend import notify, sleep
from sandlot._shared.call import Busy, Call
from sandlot._shared.http import Broken
from sandlot._shared.results import OutputHandler
from sandlot._shared.transcript import Transcript
from sandlot.code_interpreter.models import Execution
from sandlot.exceptions import TimeoutException

_TIMER_SLACK = 0.002
_LAST_CHUNK_SECONDS = 1.0


class CellCall(Call):
    """A call that also ends at the cell's timeout. Hanging up is what interrupts the cell."""

    _cell_timeout: float | None = None
    _began = 0.0

    def limit_to(self, timeout: float) -> None:
        self._cell_timeout, self._began = self.seconds(timeout, "timeout"), time.monotonic()

    def _capped(self, wait: float | None) -> float | None:
        if self._cell_timeout is None:
            return wait
        left = self._began + self._cell_timeout - time.monotonic()
        if left < _TIMER_SLACK:
            message = f"the cell reached its timeout of {self._cell_timeout:g} s"
            raise self.error(TimeoutException, f"{message}, and was interrupted") from None
        return left if wait is None else min(wait, left)

    def patience(self) -> float | None:
        return self._capped(super().patience())

    def delay_after(self, problem: Broken | Busy) -> float:
        left = self._capped(None)
        delay = super().delay_after(problem)
        return delay if left is None else min(delay, left)


async def run(
    link: AsyncLink,
    call: CellCall,
    headers: Mapping[str, str],
    body: bytes,
    handlers: Mapping[str, OutputHandler[Any] | None],
) -> Execution:
    """The server runs nothing for a second request with the call's key, but replays its stream."""
    transcript = Transcript(call)
    headers = {**headers, "keepalive-ping-interval": str(link.keepalive)}

    async def once() -> None:
        # A sandbox that has been rolled back meanwhile does not know the key.
        began = {} if transcript.execution.execution_count is None else {"sandlot-replay": "true"}
        response = await link.send(call, "POST", "/execute", {**headers, **began}, body)
        try:
            require_type(call, response, "application/x-ndjson")
            call.no_deadline()
            call.wakes = False  # or a long cell would undo every pause
            while not transcript.complete:
                if not (piece := await response.read(call.patience)):
                    raise Broken("its stream ended before the cell did")
                for kind, value in transcript.feed(piece):
                    await notify(handlers[kind], value)
            with suppress(Broken):  # which frees the connection for another call
                await response.read(lambda: _LAST_CHUNK_SECONDS)
        finally:
            response.close()

    while True:
        try:
            await once()
            return transcript.execution
        except (Broken, Busy) as problem:
            delay = call.delay_after(problem)
        transcript.rewind()
        await sleep(delay)
