"""A command in a sandbox, joined to this process's streams, signals and terminal.

Output and input each have a thread, since either can block for ever. The main thread only takes
events from a queue, so it is always free to act on a signal.
"""

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from signal import Signals
from typing import Any, NamedTuple

from sandlot import CommandExitException, CommandHandle, Sandbox, SandlotException
from sandlot._shared.failures import PAUSED
from sandlot.cli import endings, signals, stdio, terminal
from sandlot.cli.errors import Failure
from sandlot.cli.stdio import STDERR, STDIN, STDOUT

_WATCHED = (*signals.ENDING, "SIGUSR1", "SIGUSR2", "SIGWINCH")
_TICK_SECONDS = 0.25
_ECHO_SECONDS = 0.1  # timeout(1) and sudo can deliver one signal twice
_HANGUP_SECONDS = 2
_CLOGGED_SECONDS = 1
_REQUEST_SECONDS = 5
_KILLED = 128 + 9
_END_OF_FILE = b"\x04"


class Job(NamedTuple):
    argv: Sequence[str] | None
    """None for a login shell."""
    envs: Mapping[str, str]
    user: str | None
    cwd: str | None
    timeout: float | None
    tty: bool | None
    stdin: bool = True


def attend(sandbox: Sandbox, job: Job) -> int:
    """Runs the job to its end, and returns its exit status. If this fails, the job is killed."""
    try:
        status, limits = _Session(sandbox, job).run()
    except SandlotException as error:
        raise endings.explained(error) from None
    if limits:
        stdio.warn(limits, endings.advice(limits))
    return status


class _Session:
    def __init__(self, sandbox: Sandbox, job: Job) -> None:
        self._sandbox = sandbox
        self._job = job
        self._tty = job.stdin and terminal.is_interactive() if job.tty is None else job.tty
        self._has_input = job.stdin and not stdio.stdin_is_empty()
        self._size = terminal.size()
        # Unlike other queues, this one can be written to by a signal's handler.
        self._events: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._handle: CommandHandle[Any] | None = None
        self._early: list[Signals] = []
        self._last_seen: dict[Signals, float] = {}
        self._asked_to_end: Signals | None = None
        self._give_up_at = self._writing_since = math.inf
        self._ended = self._out_of_reach = False
        self._outcome: tuple[int, str] | None = None

    def run(self) -> tuple[int, str]:
        with ExitStack() as stack:
            stack.enter_context(signals.handled(_WATCHED, self._post_signal))
            stack.callback(self._abandon)
            if self._tty:
                stack.callback(self._tidy_screen)
            if self._tty and self._has_input:
                stack.enter_context(terminal.raw())
            self._spawn(self._relay_output)
            while self._outcome is None:
                try:
                    event = self._events.get(timeout=_TICK_SECONDS)
                except Empty:
                    event = self._tick
                event()
        return self._outcome

    # On the other threads.

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._events.put(partial(self._on_failure, error))

        threading.Thread(target=guarded, daemon=True).start()

    def _start(self) -> CommandHandle[Any]:
        job = self._job
        if self._tty:
            return self._sandbox.pty.create(
                self._size, job.user, job.cwd, job.envs, job.timeout or 0, cmd=job.argv
            )
        return self._sandbox.commands.run(
            job.argv or ["/bin/bash", "-l"],
            background=True,
            envs=job.envs,
            user=job.user,
            cwd=job.cwd,
            stdin=self._has_input,
            timeout=job.timeout or 0,
            text=False,
            retain_output=False,
        )

    def _relay_output(self) -> None:
        handle = self._start()
        self._events.put(partial(self._on_start, handle))
        out, err = partial(self._write, STDOUT), partial(self._write, STDERR)
        with suppress(CommandExitException):
            handle.wait(on_pty=out, on_stdout=out, on_stderr=err)
        self._events.put(partial(self._on_end, handle))

    def _write(self, fd: int, data: bytes) -> None:
        self._writing_since = time.monotonic()
        try:
            if self._outcome is None:
                stdio.write(fd, data)
        except OSError as error:
            if sys.platform == "win32" or error.errno != errno.EIO or not os.fstat(fd).st_rdev:
                raise Failure(f"cannot write the command's output: {error.strerror}") from error
            self._post_signal(Signals.SIGHUP)  # the terminal has gone
        self._writing_since = math.inf

    def _input(self) -> Iterator[bytes]:
        last, was_terminal = b"\n", os.isatty(STDIN)
        try:
            for last in stdio.stdin_pieces() if self._has_input else ():
                yield last
        except OSError as error:
            # nohup leaves a stdin that cannot be read, and means an empty one.
            if not (was_terminal or error.errno == errno.EBADF):
                raise Failure(f"cannot read stdin: {error.strerror}") from error
        if self._tty:  # in the middle of a line, the first only sends that line
            yield _END_OF_FILE * (1 if last.endswith(b"\n") else 2)

    def _relay_input(self, handle: CommandHandle[Any]) -> None:
        receiver = self._sandbox.pty if self._tty else self._sandbox.commands
        try:
            receiver.stream_input(handle.pid, self._input(), timeout=0)
            if not self._tty:
                handle.close_stdin()
        except SandlotException as error:
            if error.code not in ("not_found", "failed_precondition"):  # it has stopped reading
                raise

    def _post_signal(self, number: Signals) -> None:
        self._events.put(partial(self._on_signal, number, time.monotonic()))

    # On the main thread.

    def _on_start(self, handle: CommandHandle[Any]) -> None:
        self._handle = handle
        if self._has_input or self._tty:
            self._spawn(partial(self._relay_input, handle))
        for number in self._early:
            self._forward(number)

    def _on_end(self, handle: CommandHandle[Any]) -> None:
        self._ended = True
        self._outcome = endings.conclude(handle.exit_code or 0, handle.error)

    def _on_failure(self, error: Exception) -> None:
        self._outcome = 0, ""  # which ends the output
        if isinstance(error, SandlotException) and error.code == PAUSED:
            self._out_of_reach = True  # killing it would wake the sandbox
        raise error

    def _on_signal(self, number: Signals, when: float) -> None:
        if number.name == "SIGWINCH":
            self._follow_size()
            return
        before, self._last_seen[number] = self._last_seen.get(number), when
        if before is not None and when - before < _ECHO_SECONDS:
            return
        if number == Signals.SIGINT and before is not None:
            self._outcome = _KILLED, ""
            return
        if number.name in signals.ENDING:
            self._asked_to_end = number
        # An interactive shell ignores SIGTERM.
        is_shell = self._tty and self._job.argv is None
        is_hangup = number.name == "SIGHUP" or (number == Signals.SIGTERM and is_shell)
        if is_hangup or (self._asked_to_end and self._handle is None):
            self._give_up_at = min(self._give_up_at, when + _HANGUP_SECONDS)
        self._forward(Signals.SIGHUP if is_hangup else number)

    def _forward(self, number: Signals) -> None:
        if self._handle:
            self._handle.send_signal(number, _REQUEST_SECONDS)
        else:
            self._early.append(number)

    def _tick(self) -> None:
        if self._asked_to_end and (time.monotonic() > self._give_up_at or self._is_clogged()):
            self._outcome = 128 + self._asked_to_end, ""
        else:
            self._follow_size()  # Windows has no SIGWINCH, and a resize may have failed

    def _is_clogged(self) -> bool:
        """Whether the command has ended, and the news is stuck behind output that nobody reads."""
        if self._handle is None or time.monotonic() < self._writing_since + _CLOGGED_SECONDS:
            return False
        running = self._sandbox.commands.list(_REQUEST_SECONDS)
        return self._handle.pid not in {each.pid for each in running}

    def _follow_size(self) -> None:
        if self._tty and self._handle and (size := terminal.size()) != self._size:
            with suppress(SandlotException):
                self._sandbox.pty.resize(self._handle.pid, size, _REQUEST_SECONDS)
                self._size = size

    def _tidy_screen(self) -> None:
        if self._handle and self._handle.exit_code in (None, -1):
            terminal.reset_screen()

    def _abandon(self) -> None:
        if self._handle and not (self._ended or self._out_of_reach):
            with suppress(SandlotException):
                self._handle.send_signal("SIGKILL", _REQUEST_SECONDS)
            self._handle.disconnect()
