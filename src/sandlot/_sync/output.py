# Generated from _async/output.py by scripts/generate. Do not edit.
"""A command's output, as one unbroken stream over however many connections it takes."""

import time
from contextlib import suppress
from typing import Any, Self

from sandlot._gen import process_pb as pb
from sandlot._shared.call import Busy, Call
from sandlot._shared.collector import Chunk, End
from sandlot._shared.encoding import encoded, oneof
from sandlot._shared.http import Broken
from sandlot._sync.connection import retrying
from sandlot._sync.link import Link, Messages
from sandlot._sync.native.backend import sleep
from sandlot.exceptions import SandboxException, SandlotException, TimeoutException

SERVICE = "/process.Process/"
_FAREWELL_SECONDS = 5


def by_pid(pid: int) -> pb.ProcessSelector:
    return pb.ProcessSelector(selector=oneof("pid", pid))


class Output:
    def __init__(self, link: Link, call: Call, timeout: float | None) -> None:
        self.link = link
        self.call = call
        self.pid = 0
        self.ended = self.left = False
        self._timeout = call.seconds(timeout, "timeout")
        self._deadline: float | None = None  # of listening, for a command that another started
        self._started_here = False
        self._offset: int | None = None
        self._messages: Messages[Any] | None = None

    @classmethod
    def start(
        cls,
        link: Link,
        call: Call,
        request: pb.StartRequest,
        user: str | None,
        timeout: float | None,
    ) -> Self:
        self = cls(link, call, timeout)
        self._started_here = request.resumable = True
        data = encoded(call, request)
        retrying(call, lambda: self._open("Start", data, user, self._timeout))
        return self

    @classmethod
    def connect(cls, link: Link, call: Call, pid: int, timeout: float | None) -> Self:
        self = cls(link, call, timeout)
        self.pid, self._deadline = pid, self._timeout and time.monotonic() + self._timeout
        retrying(call, self._resume)
        return self

    def _resume(self) -> None:
        request = pb.ConnectRequest(process=by_pid(self.pid), resumable=True, offset=self._offset)
        left = self._deadline and max(self._deadline - time.monotonic(), 0.001)
        self._open("Connect", encoded(self.call, request), None, left)

    def _open(self, method: str, data: bytes, user: str | None, timeout: float | None) -> None:
        # ConnectResponse has the same fields.
        messages = self.link.open(
            self.call, SERVICE + method, data, pb.StartResponse, user, timeout
        )
        first = messages.receive()
        start = first and first.event and first.event.event and first.event.event.value
        if not isinstance(start, pb.ProcessEvent.StartEvent):
            messages.close()
            raise Broken("its stream did not begin with the command's start")
        self.pid, self._offset, self._messages = start.pid, start.offset, messages
        self.call.healthy()

    def next(self) -> Chunk | End:
        """Nothing follows an `End`."""
        while True:
            try:
                if self.left:
                    raise self.disconnected()
                if self._messages is None:
                    self._resume()
                if event := self._receive():
                    return event
            except (Broken, Busy) as problem:
                self.hang_up()
                if not self.left:
                    sleep(self.call.delay_after(problem))
            except BaseException:
                self.hang_up()  # the next call, if there is one, resumes
                raise

    def _receive(self) -> Chunk | End | None:
        messages = self._messages
        message = messages and messages.receive()
        if not (messages and message and self._offset is not None):
            raise Broken("its stream ended before the command did")
        match message.event and message.event.event and message.event.event.value:
            case pb.ProcessEvent.DataEvent(output=output) if output:
                self._offset += len(output.value)
                return Chunk(output.field, output.value)
            case pb.ProcessEvent.KeepAlive(confirm_wanted=True):
                self._confirm(leaving=False)
            case pb.ProcessEvent.EndEvent() as end:
                self.ended = True
                with suppress(Broken, Busy):
                    messages.receive()
                self.hang_up()
                if end.timed_out and self._started_here:
                    message = (
                        f"the command reached its timeout of {self._timeout:g} s, and was killed"
                    )
                    raise self.call.error(TimeoutException, message)
                return End(end.exit_code, end.error or None)
        return None

    def _confirm(self, leaving: bool) -> None:
        call = self.link.call(self.call.operation, _FAREWELL_SECONDS if leaving else None)
        call.key = self.call.key
        request = pb.ConfirmRequest(
            process=by_pid(self.pid), offset=self._offset or 0, leaving=leaving
        )
        self.link.unary(call, SERVICE + "Confirm", request.to_binary(), pb.ConfirmResponse)

    def disconnected(self) -> SandboxException:
        message = "this handle has been disconnected from its command"
        hint = f"Get another with `commands.connect({self.pid})`."
        return self.call.error(SandboxException, message, code="closed", hint=hint)

    def hang_up(self) -> None:
        messages, self._messages = self._messages, None
        if messages:
            messages.close()

    def leave(self) -> None:
        """Unless it is told, the agent holds the command's output for a minute, for a resume."""
        was_listening = not (self.left or self.ended)
        self.left = True
        self.hang_up()
        if was_listening:
            with suppress(SandlotException):
                self._confirm(leaving=True)
