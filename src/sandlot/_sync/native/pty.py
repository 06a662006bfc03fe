"""`sandbox.pty`."""

from collections.abc import Mapping, Sequence

from sandlot._shared.collector import Collector
from sandlot._shared.results import PtySize
from sandlot._sync.native.handles import CommandHandle
from sandlot._sync.terminals import Terminals


class Pty(Terminals):
    """Terminals in a sandbox. Their output is bytes, and is not kept."""

    def create(
        self,
        size: PtySize,
        user: str | None = None,
        cwd: str | None = None,
        envs: Mapping[str, str] | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        *,
        cmd: str | Sequence[str] | None = None,
    ) -> CommandHandle:
        """Opens a terminal on a login shell, or on `cmd`. `wait(on_pty=...)` gets its output.

        It is killed after `timeout` seconds: 60, or 0 for no limit. The other arguments and the
        failures are those of `commands.run`.
        """
        output = self._start(cmd, size, user, cwd, envs, timeout, request_timeout)
        return CommandHandle(output, Collector(True, True), "pty")

    def connect(
        self, pid: int, timeout: float | None = 60, request_timeout: float | None = None
    ) -> CommandHandle:
        """Listens to an open terminal, as `commands.connect` does to a command."""
        return CommandHandle(
            self._join(pid, timeout, request_timeout), Collector(True, True), "pty"
        )
