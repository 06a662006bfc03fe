"""`sandbox.pty`, but for the two calls that `native.pty` adds."""

from collections.abc import Mapping, Sequence

from sandlot._async import processes
from sandlot._async.link import AsyncLink
from sandlot._async.native.input import AsyncInputStreaming
from sandlot._async.output import AsyncOutput
from sandlot._shared import process_messages as wire
from sandlot._shared.encoding import argv_of, encoded
from sandlot._shared.results import PtySize

_SHELL = ("/bin/bash", "-i", "-l")
_VARIABLES = {"TERM": "xterm-256color", "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8"}


class AsyncTerminals(AsyncInputStreaming):
    def __init__(self, link: AsyncLink) -> None:
        super().__init__(link, "pty", "pty")

    async def _start(
        self,
        cmd: str | Sequence[str] | None,
        size: PtySize,
        user: str | None,
        cwd: str | None,
        envs: Mapping[str, str] | None,
        timeout: float | None,
        request_timeout: float | None,
    ) -> AsyncOutput:
        call = self._link.call("pty.create", request_timeout)
        argv = argv_of(call, _SHELL if cmd is None else cmd, None)
        request = encoded(call, wire.start, argv, {**_VARIABLES, **(envs or {})}, cwd, size)
        return await AsyncOutput.start(self._link, call, request, user, timeout)

    async def _join(
        self, pid: int, timeout: float | None, request_timeout: float | None
    ) -> AsyncOutput:
        call = self._link.call("pty.connect", request_timeout)
        return await AsyncOutput.connect(self._link, call, pid, timeout)

    async def kill(self, pid: int, request_timeout: float | None = None) -> bool:
        """Kills a terminal's shell and its jobs. False if no such terminal is open."""
        call = self._link.call("pty.kill", request_timeout)
        return await processes.send_signal(self._link, call, pid, "SIGKILL")

    async def send_stdin(
        self, pid: int, data: bytes | str, request_timeout: float | None = None
    ) -> None:
        """Types into a terminal, exactly once.

        Raises:
            NotFoundException: If no such terminal is open.
        """
        await processes.feed(self._link, "pty.send_stdin", pid, "pty", data, request_timeout)

    async def resize(self, pid: int, size: PtySize, request_timeout: float | None = None) -> None:
        """Changes a terminal's size, and tells its programs.

        Raises:
            NotFoundException: If no such terminal is open.
        """
        call = self._link.call("pty.resize", request_timeout)
        request = encoded(call, wire.update, pid, size)
        await self._link.unary(call, wire.SERVICE + "Update", request, bytes)
