"""A command's output, as one unbroken stream over however many connections it takes."""

import time
from contextlib import suppress
from typing import Self

from sandlot._async.connection import retrying
from sandlot._async.link import AsyncLink, AsyncMessages
from sandlot._async.native.backend import sleep
from sandlot._shared import process_messages as wire
from sandlot._shared.call import Busy, Call
from sandlot._shared.collector import Chunk, End
from sandlot._shared.encoding import encoded
from sandlot._shared.failures import PAUSED
from sandlot._shared.http import Broken
from sandlot.exceptions import SandboxException, SandlotException, TimeoutException

_FAREWELL_SECONDS = 3
_UNCONFIRMED = 64 << 10  # the agent keeps a larger tail for a minute, unless it is confirmed


class AsyncOutput:
    def __init__(self, link: AsyncLink, call: Call, timeout: float | None) -> None:
        self.link = link
        self.call = call
        self.pid = 0
        self.ended = self.left = False
        self._timeout = call.seconds(timeout, "timeout")
        self._deadline: float | None = None  # of listening, for a command that another started
        self._started_here = False
        self._offset: int | None = None
        self._confirmed = 0
        self._messages: AsyncMessages[wire.Event] | None = None

    @classmethod
    async def start(
        cls,
        link: AsyncLink,
        call: Call,
        request: bytes,
        user: str | None,
        timeout: float | None,
    ) -> Self:
        self = cls(link, call, timeout)
        self._started_here = True
        await retrying(call, lambda: self._open("Start", request, user, self._timeout))
        return self

    @classmethod
    async def connect(cls, link: AsyncLink, call: Call, pid: int, timeout: float | None) -> Self:
        self = cls(link, call, timeout)
        self.pid, self._deadline = pid, self._timeout and time.monotonic() + self._timeout
        await retrying(call, self._resume)
        return self

    async def _resume(self) -> None:
        left = self._deadline and max(self._deadline - time.monotonic(), 0.001)
        await self._open(
            "Connect", encoded(self.call, wire.connect, self.pid, self._offset), None, left
        )

    async def _open(
        self, method: str, data: bytes, user: str | None, timeout: float | None
    ) -> None:
        path = wire.SERVICE + method
        messages = await self.link.open(self.call, path, data, wire.event, user, timeout)
        if not isinstance(start := await messages.receive(), wire.Started):
            messages.close()
            raise Broken("its stream did not begin with the command's start")
        self.pid, self._offset, self._messages = start.pid, start.offset, messages
        self.call.no_deadline()
        self.call.wakes = False  # or a handle in the background would undo every pause

    async def next(self) -> Chunk | End:
        """Nothing follows an `End`."""
        while True:
            was_connected = self._messages is not None
            try:
                if self.left:
                    raise self.disconnected()
                if self._messages is None:
                    await self._resume()
                if event := await self._receive():
                    return event
            except (Broken, Busy) as problem:
                self.hang_up()
                if not self.left:
                    await sleep(self.call.delay_after(problem))
            except BaseException as error:
                self.hang_up()  # the next call, if there is one, resumes
                if not (isinstance(error, SandlotException) and error.code == PAUSED):
                    raise
                self.call.healthy()  # the pause may outlast any deadline
                if not was_connected:  # what an old connection says may no longer be true
                    raise

    async def _receive(self) -> Chunk | End | None:
        messages = self._messages
        event = await messages.receive() if messages else None
        if messages is None or event is None or self._offset is None:
            raise Broken("its stream ended before the command did")
        self.call.healthy()
        if isinstance(event, Chunk):
            self._offset += len(event.data)
            return event
        if not isinstance(event, wire.Exited):
            if isinstance(event, wire.KeepAlive) and event.confirm_wanted:
                await self._confirm(leaving=False)
            return None

        self.ended = True
        with suppress(Broken, Busy):
            await messages.receive()
        self.hang_up()
        if self._offset - self._confirmed > _UNCONFIRMED:
            await self.say_farewell()
        if event.timed_out and self._started_here:
            message = f"the command reached its timeout of {self._timeout:g} s, and was killed"
            raise self.call.error(TimeoutException, message)
        return End(event.exit_code, event.error)

    async def _confirm(self, leaving: bool) -> None:
        call = self.link.call(self.call.operation, _FAREWELL_SECONDS if leaving else None)
        call.key, self._confirmed = self.call.key, self._offset or 0
        call.wakes = False
        request = wire.confirm(self.pid, self._confirmed, leaving)
        await self.link.unary(call, wire.SERVICE + "Confirm", request, bytes)

    async def say_farewell(self) -> None:
        """Unless it is told, the agent holds the command's output for a minute, for a resume."""
        with suppress(SandlotException):
            await self._confirm(leaving=True)

    def disconnected(self) -> SandboxException:
        message = "this handle has been disconnected from its command"
        hint = f"Get another with `commands.connect({self.pid})`."
        return self.call.error(SandboxException, message, code="closed", hint=hint)

    def hang_up(self) -> None:
        messages, self._messages = self._messages, None
        if messages:
            messages.close()

    async def leave(self) -> None:
        was_listening = not (self.left or self.ended)
        self.left = True
        self.hang_up()
        if was_listening:
            await self.say_farewell()
