"""`sandbox.pty`."""

from collections.abc import Mapping, Sequence

from sandlot._async.native.handles import AsyncCommandHandle
from sandlot._async.terminals import AsyncTerminals
from sandlot._shared.collector import Collector
from sandlot._shared.results import OutputHandler, PtySize


class AsyncPty(AsyncTerminals):
    """Terminals in a sandbox. Their output is bytes, and is not kept."""

    async def create(
        self,
        size: PtySize,
        on_data: OutputHandler[bytes],
        user: str | None = None,
        cwd: str | None = None,
        envs: Mapping[str, str] | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        *,
        cmd: str | Sequence[str] | None = None,
    ) -> AsyncCommandHandle:
        """Opens a terminal on a login shell, or on `cmd`. `on_data` gets its output.

        It is killed after `timeout` seconds: 60, or 0 for no limit. The other arguments and the
        failures are those of `commands.run`.
        """
        output = await self._start(cmd, size, user, cwd, envs, timeout, request_timeout)
        return AsyncCommandHandle(output, Collector(True, True), "pty", pty=on_data)

    async def connect(
        self,
        pid: int,
        on_data: OutputHandler[bytes],
        timeout: float | None = 60,
        request_timeout: float | None = None,
    ) -> AsyncCommandHandle:
        """Listens to an open terminal, as `commands.connect` does to a command."""
        output = await self._join(pid, timeout, request_timeout)
        return AsyncCommandHandle(output, Collector(True, True), "pty", pty=on_data)
