"""One cell, from being fed to its kernel to its last line."""

import asyncio
import errno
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
_LOST = "the cell was run by an earlier try, and its output is no longer kept"


class Execution:
    """The caller holds the kernel's `turn`."""

    def __init__(self, kernel: Kernel, cell: Cell, key: int, emit: Emit) -> None:
        self._kernel, self._sandbox = kernel, kernel.sandbox
        self._emit = emit
        self._may_be_repeat = key != 0
        self._key = key or secrets.randbits(63) + 1
        # Its id shows in the guest, which should not be able to work out the key.
        digest = hashlib.blake2b(self._key.to_bytes(8), digest_size=16).digest()
        self._listening_key = int.from_bytes(digest[8:]) or 1
        self._request = languages.request(kernel.context.language, digest[:8].hex(), cell)
        self._frames, self._transcript = Frames(digest[:8].hex()), Transcript()
        self._pid: int | None = None  # of the kernel, once it has been taken for this cell
        self._offset: int | None = None
        self._is_fed = False
        self._first_try_by: float | None = None  # when a repeat must have found the first try

    async def run(self) -> bytes:
        """Returns the last lines. A snapshot or a fork does not disturb it."""
        sandbox, generation = self._sandbox, self._sandbox.record.generation
        while True:
            try:
                if not self._is_fed:
                    await self._feed()
                return await self._follow()
            except Interrupted:
                await sandbox.unstilled()
                if sandbox.paused:
                    raise
                if sandbox.record.generation != generation:
                    raise WrongState("the sandbox was rolled back while the cell ran") from None

    async def interrupt(self) -> None:
        if self._pid or self._is_fed:
            with suppress(SandlotError, TimeoutError):  # the next cell tries again
                await asyncio.wait_for(self._kernel.signal(signal.SIGINT), _INTERRUPT_SECONDS)

    async def _feed(self) -> None:
        agent, kernel = self._sandbox.agent, self._kernel
        # Bringing a kernel to rest would interrupt the first try.
        if self._may_be_repeat and not self._pid and await processes.has_done(agent, self._key):
            self._is_fed, self._first_try_by = True, time.monotonic() + _REPLAY_SECONDS
            return
        for last_try in (False, True):
            self._pid = self._pid or await kernel.take()
            try:
                await processes.feed(agent, self._pid, Input.PIPE, self._request, self._key)
            except AgentError as error:  # it has died since the last cell
                self._pid = None
                if last_try:
                    raise WrongState(f"the kernel does not take cells: {error}") from error
            else:
                self._is_fed = True
                return

    async def _follow(self) -> bytes:
        kernel = self._kernel
        try:
            async with processes.attach(
                self._sandbox.agent,
                self._pid or kernel.tag,
                self._offset,
                False,
                self._listening_key,
            ) as listener:
                exit_ = await self._read(listener)
        except AgentError as error:
            if self._first_try_by and error.errno in (errno.ESRCH, errno.EINVAL, errno.ENOBUFS):
                raise DataLost(_LOST) from error
            raise WrongState(f"the cell's output could not be read: {error}") from error
        if self._first_try_by and not self._frames.began:
            raise DataLost(_LOST)
        notes, kernel.notes = kernel.notes, []
        lines = self._transcript.end(notes)
        if exit_ is None:
            if self._pid:
                kernel.give_back(self._pid)
            return lines
        why = await kernel.explain(listener.pid, exit_)
        return lines + error_line(
            "KernelDied",
            kernel.why_killed
            or f"the kernel died ({why}); its variables are lost, and the next cell gets a new one",
        )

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
