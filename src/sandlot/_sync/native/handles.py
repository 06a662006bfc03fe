"""A running command, whose output is received as it is asked for."""

import _thread
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from sandlot._shared.collector import Chunk, Collector, Stream
from sandlot._shared.results import CommandResult, OutputT
from sandlot._sync.control import CommandControl
from sandlot._sync.output import Output
from sandlot._sync.processes import InputKind
from sandlot.exceptions import SandlotException

T = TypeVar("T")
OutputHandler = Callable[[T], object]

_STREAMS: tuple[Stream, ...] = ("stdout", "stderr", "pty")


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
        self._process = os.getpid()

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
            SandboxNotRunningException: If the sandbox ends first.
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
        self._output.leave()

    def __del__(self) -> None:
        output = self._output
        if (
            not (output.ended or output.left or sys.is_finalizing())
            and self._process == os.getpid()
        ):
            # A finalizer can run while any lock is held, and this way of starting takes none.
            with suppress(RuntimeError):
                _thread.start_new_thread(output.leave, ())
