"""`sandbox.commands`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, overload

from sandlot._async import processes
from sandlot._async.link import AsyncLink
from sandlot._async.native.handles import AsyncCommandHandle
from sandlot._async.native.input import AsyncInputStreaming
from sandlot._async.output import AsyncOutput
from sandlot._shared import process_messages as wire
from sandlot._shared.collector import Collector
from sandlot._shared.encoding import argv_of, encoded
from sandlot._shared.results import CommandResult, OutputHandler, ProcessInfo, RunOptions

Command = str | Sequence[str]


class AsyncCommands(AsyncInputStreaming):
    """Runs commands in a sandbox.

    Every call raises `SandboxNotRunningException` once the sandbox has ended. `request_timeout` is
    in seconds, and defaults to the sandbox's: 60.
    """

    def __init__(self, link: AsyncLink) -> None:
        super().__init__(link, "commands", "stdin")

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[False] | None = None,
        *,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
        text: Literal[True] = True,
        retain_output: Literal[True] = True,
        **options: Unpack[RunOptions],
    ) -> CommandResult[str]: ...

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[False] | None = None,
        *,
        on_stdout: OutputHandler[bytes] | None = None,
        on_stderr: OutputHandler[bytes] | None = None,
        text: Literal[False],
        retain_output: Literal[True] = True,
        **options: Unpack[RunOptions],
    ) -> CommandResult[bytes]: ...

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[False] | None = None,
        *,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
        text: bool = True,
        retain_output: bool,
        **options: Unpack[RunOptions],
    ) -> CommandResult[Any]: ...

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[True],
        *,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
        text: Literal[True] = True,
        retain_output: Literal[True] = True,
        **options: Unpack[RunOptions],
    ) -> AsyncCommandHandle[str]: ...

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[True],
        *,
        on_stdout: OutputHandler[bytes] | None = None,
        on_stderr: OutputHandler[bytes] | None = None,
        text: Literal[False],
        retain_output: Literal[True] = True,
        **options: Unpack[RunOptions],
    ) -> AsyncCommandHandle[bytes]: ...

    @overload
    async def run(
        self,
        cmd: Command,
        background: Literal[True],
        *,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
        text: bool = True,
        retain_output: bool,
        **options: Unpack[RunOptions],
    ) -> AsyncCommandHandle[Any]: ...

    async def run(
        self,
        cmd: Command,
        background: bool | None = None,
        envs: Mapping[str, str] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
        stdin: bool | None = None,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        *,
        retain_output: bool = True,
        shell: Sequence[str] | None = None,
        text: bool = True,
    ) -> CommandResult[Any] | AsyncCommandHandle[Any]:
        """Runs a command, once, however often the connection breaks or the server restarts.

        Args:
            cmd: A string for the shell, or a list of arguments to run with no shell.
            background: Returns a handle as soon as it has started, instead of its result.
            envs: Variables, on top of the sandbox's.
            user: By default the template's, `user`.
            cwd: By default the user's home folder.
            on_stdout: Is called with each piece of output. So is `on_stderr`.
            stdin: Keeps stdin open for `send_stdin`. By default it is empty.
            timeout: Seconds until it is killed, in the background too: 60, or 0 for no limit.
            request_timeout: Seconds to wait for it to start, or for a broken stream to resume.
            retain_output: False keeps no output in memory; the result's is then None.
            shell: What runs a string. By default `["/bin/bash", "-l", "-c"]`.
            text: False gives bytes. By default output is UTF-8, with U+FFFD for what is not.

        Raises:
            CommandExitException: If it ends with a status other than 0.
            TimeoutException: If it reaches `timeout`.
            InvalidArgumentException: If the program or `cwd` does not exist.
            AuthenticationException: If `user` does not exist.
            RateLimitException: If the sandbox is at its limit of processes.
        """
        call = self._link.call("commands.run", request_timeout)
        request = encoded(call, wire.start, argv_of(call, cmd, shell), envs, cwd, bool(stdin))
        output = await AsyncOutput.start(self._link, call, request, user, timeout)
        handle: AsyncCommandHandle[Any] = AsyncCommandHandle(
            output, Collector(text, retain_output), "stdin", stdout=on_stdout, stderr=on_stderr
        )
        return handle if background else await handle._foreground()

    @overload
    async def connect(
        self,
        pid: int,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        on_stdout: OutputHandler[str] | None = None,
        on_stderr: OutputHandler[str] | None = None,
    ) -> AsyncCommandHandle[str]: ...

    @overload
    async def connect(
        self,
        pid: int,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
        *,
        retain_output: bool = True,
        text: bool = True,
    ) -> AsyncCommandHandle[Any]: ...

    async def connect(
        self,
        pid: int,
        timeout: float | None = 60,
        request_timeout: float | None = None,
        on_stdout: OutputHandler[Any] | None = None,
        on_stderr: OutputHandler[Any] | None = None,
        *,
        retain_output: bool = True,
        text: bool = True,
    ) -> AsyncCommandHandle[Any]:
        """Listens to a command, running or ended, from the first output that nobody has received.

        `timeout` (60 s, or 0 for no limit) ends the listening with `TimeoutException`, and leaves
        the command running. The other arguments are as for `run`.

        Raises:
            NotFoundException: If no command has that pid.
        """
        call = self._link.call("commands.connect", request_timeout)
        output = await AsyncOutput.connect(self._link, call, pid, timeout)
        return AsyncCommandHandle(
            output, Collector(text, retain_output), "stdin", stdout=on_stdout, stderr=on_stderr
        )

    async def kill(self, pid: int, request_timeout: float | None = None) -> bool:
        """Kills a command and its children. False if no such command is running."""
        call = self._link.call("commands.kill", request_timeout)
        return await processes.send_signal(self._link, call, pid, "SIGKILL")

    async def send_signal(
        self, pid: int, signal: int | str, request_timeout: float | None = None
    ) -> bool:
        """Signals a command and its children. False if no such command is running.

        `signal` is SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGPIPE or SIGTERM: a member
        of `signal.Signals`, its name, or Linux's number for it.
        """
        call = self._link.call("commands.send_signal", request_timeout)
        return await processes.send_signal(self._link, call, pid, signal)

    async def send_stdin(
        self, pid: int, data: str | bytes, request_timeout: float | None = None
    ) -> None:
        """Writes to a command's stdin, exactly once, and returns when its pipe has taken it all.

        Raises:
            NotFoundException: If no such command is running.
            SandboxException: If it was started without `stdin=True`, or its stdin is closed.
        """
        await processes.feed(self._link, "commands.send_stdin", pid, "stdin", data, request_timeout)

    async def close_stdin(self, pid: int, request_timeout: float | None = None) -> None:
        """Ends a command's input.

        Raises:
            NotFoundException: If no such command is running.
        """
        call = self._link.call("commands.close_stdin", request_timeout)
        await processes.close_stdin(self._link, call, pid)

    async def list(self, request_timeout: float | None = None) -> list[ProcessInfo]:
        """The running commands and terminals, oldest first."""
        call = self._link.call("commands.list", request_timeout)
        return await self._link.unary(call, wire.SERVICE + "List", b"", wire.listing)
