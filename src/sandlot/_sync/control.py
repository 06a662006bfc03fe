# Generated from _async/control.py by scripts/generate. Do not edit.
"""The calls that a command's handle makes on its own behalf."""

from typing import Generic

from sandlot._shared.collector import Collector
from sandlot._shared.process_messages import InputKind
from sandlot._shared.results import OutputT
from sandlot._sync import processes
from sandlot._sync.output import Output


class CommandControl(Generic[OutputT]):
    def __init__(self, output: Output, collector: Collector, takes: InputKind) -> None:
        self._output = output
        self._collector = collector
        self._link = output.link
        self._takes = takes

    def __repr__(self) -> str:
        return f"<{type(self).__name__} pid={self.pid} in sandbox {self._link.sandbox_id}>"

    @property
    def pid(self) -> int:
        """The command's process id, inside the sandbox."""
        return self._output.pid

    @property
    def stdout(self) -> OutputT:
        """What has been received so far."""
        kept: OutputT = self._collector.kept("stdout")
        return kept

    @property
    def stderr(self) -> OutputT:
        """What has been received so far."""
        kept: OutputT = self._collector.kept("stderr")
        return kept

    @property
    def exit_code(self) -> int | None:
        """None until the command's end has been received. -1 if a signal ended it."""
        return self._collector.end.exit_code if self._collector.end else None

    @property
    def error(self) -> str | None:
        """Once it has failed: its status, and any limit that it hit."""
        return self._collector.end.error if self._collector.end else None

    def kill(self) -> bool:
        """Kills the command and its children. False if it had already ended."""
        call = self._link.call("commands.kill")
        return processes.send_signal(self._link, call, self.pid, "SIGKILL")

    def send_signal(self, signal: int | str, request_timeout: float | None = None) -> bool:
        """As `commands.send_signal`."""
        call = self._link.call("commands.send_signal", request_timeout)
        return processes.send_signal(self._link, call, self.pid, signal)

    def send_stdin(self, data: str | bytes, request_timeout: float | None = None) -> None:
        """As `commands.send_stdin`, or for a terminal, `pty.send_stdin`."""
        operation = "pty.send_stdin" if self._takes == "pty" else "commands.send_stdin"
        processes.feed(self._link, operation, self.pid, self._takes, data, request_timeout)

    def close_stdin(self, request_timeout: float | None = None) -> None:
        """As `commands.close_stdin`."""
        call = self._link.call("commands.close_stdin", request_timeout)
        processes.close_stdin(self._link, call, self.pid)
