"""One cell, from being fed to its kernel to its last line."""

import asyncio
import hashlib
import secrets
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandlot.server.agent import processes
from sandlot.server.agent.processes import Exit, Input, Listener, Output
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import DataLost, Interrupted, SandlotError, WrongState
from sandlot.server.interpreter import languages
from sandlot.server.interpreter.frames import Frames
from sandlot.server.interpreter.kernel import Kernel
from sandlot.server.interpreter.languages import Cell
from sandlot.server.interpreter.transcript import Transcript, error_line

Emit = Callable[[bytes], Awaitable[None]]

_INTERRUPT_SECONDS = 5
_REPLAY_SECONDS = 5
_LONG_OUTPUT = 4096
_WHOLE_WRITE, _LAST_PIECE = 4096, 1024  # a pipe takes up to the first whole, or not at all
_LOST = "the cell was run by an earlier try, and its output is no longer kept"
_UNDONE = "the sandbox has been rolled back or rebooted since an earlier try sent the cell"


def _derived(key: int, purpose: object) -> bytes:
    return hashlib.blake2b(f"{key} {purpose}".encode(), digest_size=8).digest()


class Execution:
    """The caller holds the kernel's `turn`. With `only_replay`, the cell is never fed."""

    def __init__(self, kernel: Kernel, cell: Cell, key: int, only_replay: bool, emit: Emit) -> None:
        self._kernel, self._sandbox = kernel, kernel.sandbox
        self._emit = emit
        self._may_be_repeat, self._only_replay = key != 0, only_replay
        self._own_key = secrets.randbits(63) + 1
        self._key = key or secrets.randbits(63) + 1
        request_id = _derived(self._key, "id").hex()
        self._request = languages.request(kernel.context.language, request_id, cell)
        self._frames, self._transcript = Frames(request_id), Transcript()
        self._pid = 0
        self._offset: int | None = None
        self._is_fed = self.may_have_run = False
        self._first_try_by: float | None = None  # when a repeat must have found the first try

    async def run(self) -> bytes:
        """Returns the last lines. A snapshot or a fork does not disturb it."""
        sandbox, generation, deaths = self._sandbox, self._sandbox.record.generation, 0
        while True:
            try:
                return await self._follow()
            except Interrupted:
                await sandbox.unstilled()
                if sandbox.paused:
                    raise
                if sandbox.record.generation != generation:
                    raise WrongState("the sandbox was rolled back while the cell ran") from None
            except AgentError as error:
                if self._first_try_by:
                    raise DataLost(_LOST) from error
                if self._is_fed or deaths:
                    raise WrongState(f"the kernel could not be reached: {error}") from error
                self._pid, self._offset, deaths = 0, None, 1  # it has died since the last cell

    async def interrupt(self) -> None:
        if self._pid:
            with suppress(SandlotError, TimeoutError):  # the next cell tries again
                await asyncio.wait_for(self._kernel.signal(signal.SIGINT), _INTERRUPT_SECONDS)

    async def _find_kernel(self) -> int:
        # Bringing it to rest would interrupt the first try.
        if self._may_be_repeat and await processes.has_done(self._sandbox.agent, self._key):
            self._is_fed, self._first_try_by = True, time.monotonic() + _REPLAY_SECONDS
            return await self._kernel.pid()
        if self._only_replay:  # the agent's receipts are lost with its memory
            raise DataLost(_UNDONE)
        return await self._kernel.take()

    async def _feed(self) -> None:
        """Under the call's key goes only what cannot be cut short.

        The agent would skip what an earlier try had written, though the kernel has since been
        greeted, and has dropped that.
        """
        agent, tag, rest = self._sandbox.agent, self._kernel.tag, self._request
        if len(rest) > _WHOLE_WRITE:
            key = int.from_bytes(_derived(self._own_key, self._pid)) or 1
            await processes.feed(agent, tag, Input.PIPE, rest[:-_LAST_PIECE], key)
            rest = rest[-_LAST_PIECE:]
        self.may_have_run = True
        await processes.feed(agent, tag, Input.PIPE, rest, self._key)

    async def _follow(self) -> bytes:
        agent, kernel = self._sandbox.agent, self._kernel
        self._pid = self._pid or await self._find_kernel()
        key = int.from_bytes(_derived(self._key, self._pid)) or 1
        # Listening comes first, since the agent drops output that nobody is waiting for.
        async with processes.attach(agent, kernel.tag, self._offset, False, key) as listener:
            if not self._is_fed:
                await self._feed()
                self._is_fed = True
            exit_ = await self._read(listener)
        if self._first_try_by and not self._frames.began:
            raise DataLost(_LOST)
        notes, kernel.notes = kernel.notes, []
        lines = self._transcript.end(notes)
        if exit_ is None:
            if not self._first_try_by:
                kernel.give_back(self._pid)
            return lines
        why = await kernel.explain(listener.pid, exit_)
        lost = f"the kernel died, and its variables are lost: {why}"
        killed = kernel.why_killed and f"{kernel.why_killed} while the cell ran"
        return lines + error_line("KernelDied", killed or lost)

    async def _read(self, listener: Listener) -> Exit | None:
        frames, transcript = self._frames, self._transcript
        while not frames.done:
            self._offset = listener.offset
            if transcript.patience() <= 0 and (lines := transcript.take()):
                await self._emit(lines)
            if self._first_try_by and not frames.began and time.monotonic() > self._first_try_by:
                break
            match await listener.next(max(0, min(transcript.patience(), _REPLAY_SECONDS))):
                case Exit() as exit_:
                    return exit_
                case Output(_, data) as output:
                    for event in frames.feed(output):
                        transcript.add(event)
                    if len(data) > _LONG_OUTPUT:  # it may have been a thousand frames
                        await asyncio.sleep(0)
        return None
