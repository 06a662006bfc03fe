"""A running command, whose output is received as it is asked for."""

import _thread
import atexit
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from sandlot._shared.collector import Chunk, Collector, Stream
from sandlot._shared.process_messages import InputKind
from sandlot._shared.results import CommandResult, OutputT
from sandlot._sync.control import CommandControl
from sandlot._sync.output import Output
from sandlot.exceptions import SandlotException

T = TypeVar("T")
OutputHandler = Callable[[T], object]

_STREAMS: tuple[Stream, ...] = ("stdout", "stderr", "pty")

# Those that the agent would wait for, with the process that each belongs to.
_awaited: dict[Output, int] = {}


def _leave(output: Output) -> None:
    output.leave()
    _awaited.pop(output, None)


@atexit.register
def _leave_all() -> None:
    give_up_at = time.monotonic() + 1
    for output, process in _awaited.copy().items():
        if process == os.getpid() and not output.ended and time.monotonic() < give_up_at:
            output.say_farewell()
    _awaited.clear()


class CommandHandle(CommandControl[OutputT]):
    """A command or terminal that was started in the background, or connected to.

    While a handle is kept but not read, its command can write 4 MiB and then waits. After
    `disconnect`, or once the handle is dropped, it never waits.
    """

    def __init__(
        self,
        output: Output,
        collector: Collector,
        takes: InputKind,
        **handlers: OutputHandler[Any] | None,
    ) -> None:
        super().__init__(output, collector, takes)
        self._handlers = handlers
        self._unread: deque[Chunk] = deque()
        self._failure: SandlotException | None = None
        _awaited[output] = os.getpid()

    def _chunks(self) -> Iterator[Chunk]:
        while self._unread or self._collector.end is None:
            if self._unread:
                yield self._unread.popleft()
            elif self._failure:
                raise self._failure
            else:
                try:
                    self._unread += self._collector.take(self._output.next())
                except SandlotException as error:
                    if self._output.left:
                        return
                    if self._output.ended:
                        self._failure = error
                    raise

    def __iter__(self) -> Iterator[tuple[Any, Any, bytes | None]]:
        """Yields `(stdout, stderr, pty)`, one of them set, until the end or a `disconnect`."""
        for stream, data in self._chunks():
            stdout, stderr, pty = (data if name == stream else None for name in _STREAMS)
            yield stdout, stderr, pty

    def wait(
        self,
        on_pty: OutputHandler[bytes] | None = None,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
    ) -> CommandResult[OutputT]:
        """Passes output to the handlers, by default those given to `run`, until the command ends.

        Raises:
            CommandExitException: If it ends with a status other than 0.
            TimeoutException: If it, or the listening, reaches its `timeout`.
            SandboxNotRunningException: If the sandbox ends first, or is paused. Once it has been
                resumed, the wait can be made again.
        """
        given = {"stdout": on_stdout, "stderr": on_stderr, "pty": on_pty}
        for stream, data in self._chunks():
            if handler := given[stream] or self._handlers.get(stream):
                handler(data)
        if self._collector.end is None:
            raise self._output.disconnected()
        return self._collector.result(self._output.call)

    _foreground = wait

    def disconnect(self) -> None:
        """Stops listening, in any thread. The command runs on, and `connect` goes on from here."""
        _leave(self._output)

    def __del__(self) -> None:
        if not _awaited:  # also true once the interpreter has begun to exit
            return
        if self._output.ended or _awaited.get(self._output) != os.getpid():
            _awaited.pop(self._output, None)
            return
        # A finalizer can run while any lock is held, and this way of starting takes none.
        with suppress(RuntimeError):
            _thread.start_new_thread(_leave, (self._output,))
