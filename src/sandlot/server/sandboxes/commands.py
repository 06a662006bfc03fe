"""Commands, with E2B's meaning."""

import errno
import json
import signal
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace

from sandlot.server.agent import processes
from sandlot.server.agent.processes import (
    ConfirmWanted,
    Exit,
    Input,
    Listener,
    Output,
    Selector,
)
from sandlot.server.agent.wire import AgentError, MalformedReply
from sandlot.server.errors import (
    DataLost,
    DeadlineExceeded,
    InvalidArgument,
    LimitReached,
    NotFound,
    SandlotError,
    Unauthenticated,
    WrongState,
)
from sandlot.server.sandboxes import exits, inputs, kernels
from sandlot.server.sandboxes.accounts import Accounts
from sandlot.server.sandboxes.exits import Ended
from sandlot.server.sandboxes.pacing import Pace
from sandlot.server.sandboxes.sandbox import Sandbox

BASH, SH = "/bin/bash", "/bin/sh"
_MAX_ARGUMENTS = 65536
MAX_TAG = 1024
_MAX_TERMINAL_SIDE = 65535
_PAST_THE_END = "the offset is past the end of the command's output"
_WRONG_INPUT = {
    "no-stdin": "the command was started without stdin; start it with stdin enabled",
    "no-pty": "the command has no terminal",
    "is-pty": "the command has a terminal, not a stdin pipe; send it Ctrl-D (0x04) to end input",
    "input": "the command's stdin is closed",
}


@dataclass(frozen=True, slots=True)
class Config:
    """As the caller sent it."""

    cmd: str
    args: Sequence[str]
    envs: Mapping[str, str]
    cwd: str | None


@dataclass(frozen=True, slots=True)
class Terminal:
    cols: int
    rows: int

    def __post_init__(self) -> None:
        if max(self.cols, self.rows) > _MAX_TERMINAL_SIDE:
            raise InvalidArgument(f"a terminal has at most {_MAX_TERMINAL_SIDE} columns and rows")


@dataclass(frozen=True, slots=True)
class Command:
    config: Config
    user: str | None
    tag: str
    stdin: bool
    terminal: Terminal | None
    timeout_ms: int | None


@dataclass(frozen=True, slots=True)
class Running:
    pid: int
    tag: str
    config: Config


@dataclass(frozen=True, slots=True)
class Listening:
    """How a stream's client listens."""

    pace: Pace
    resumable: bool  # it confirms what it has received, and is awaited if its connection breaks
    key: int  # from `inputs.call_key`


@dataclass(frozen=True, slots=True)
class Started:
    pid: int
    offset: int


Event = Started | Output | Ended | ConfirmWanted | None  # None is a keepalive


async def start(sandbox: Sandbox, command: Command, listening: Listening) -> AsyncGenerator[Event]:
    """The command runs on if the stream is dropped. Its timeout kills it, listener or not."""
    _check(command)
    with _explained(command.config.cmd):
        async with AsyncExitStack() as stack:
            listener = await _launch_on_record(sandbox, command, listening, stack)
            # Arguments often hold secrets, so they stay out of the log.
            sandbox.log("info", f"process {listener.pid} started: {command.config.cmd[:200]}")
            yield Started(listener.pid, listener.offset)
            while not isinstance(event := await listener.next(listening.pace.patience()), Exit):
                yield event
            ended = await _conclude(sandbox, listener, event)
            if ended.timed_out and not listening.resumable:
                raise DeadlineExceeded("the command reached its timeout, and was killed")
            yield ended


async def connect(
    sandbox: Sandbox, selector: Selector, offset: int | None, listening: Listening
) -> AsyncGenerator[Event]:
    """With no offset, goes on from the last output that any listener was sent."""
    _check_offset(offset or 0)
    with _explained(selector):
        async with processes.attach(
            sandbox.agent, selector, offset, listening.resumable, listening.key
        ) as listener:
            if listener.dropped:
                lost = f"{listener.dropped} bytes of output were dropped while nobody listened"
                sandbox.log("warn", f"process {listener.pid}: {lost}")
            yield Started(listener.pid, listener.offset)
            while not isinstance(event := await listener.next(listening.pace.patience()), Exit):
                yield event
            yield await _conclude(sandbox, listener, event)


async def confirm(
    sandbox: Sandbox, selector: Selector, offset: int, leaving: bool, key: int
) -> None:
    _check_offset(offset)
    with _explained(selector):
        await processes.confirm(sandbox.agent, selector, offset, leaving, key)


async def running(sandbox: Sandbox) -> list[Running]:
    with _explained("list"):
        found = await processes.running(sandbox.agent)
    users = [each for each in reversed(found) if not each[1].startswith(kernels.TAG)]
    return [Running(pid, tag, _read_note(note)) for pid, tag, note in users]


async def send_signal(
    sandbox: Sandbox, selector: Selector, number: signal.Signals, key: int
) -> None:
    with _explained(selector):
        await processes.signal(sandbox.agent, selector, number, key)


async def send_input(
    sandbox: Sandbox, selector: Selector, kind: Input, data: bytes, key: int
) -> None:
    with _explained(selector):
        await processes.feed(sandbox.agent, selector, kind, data, key)


async def close_stdin(sandbox: Sandbox, selector: Selector, key: int) -> None:
    with _explained(selector):
        await processes.close_stdin(sandbox.agent, selector, key)


async def resize(sandbox: Sandbox, selector: Selector, terminal: Terminal) -> None:
    with _explained(selector):
        await processes.resize(sandbox.agent, selector, terminal.cols, terminal.rows)


def _check_offset(offset: int) -> None:
    if offset >= 1 << 63:
        raise InvalidArgument(_PAST_THE_END)


def _check(command: Command) -> None:
    config = command.config
    if not config.cmd:
        raise InvalidArgument("the request names no program to run")
    if len(config.args) > _MAX_ARGUMENTS:
        raise InvalidArgument(f"a command can have at most {_MAX_ARGUMENTS} arguments")
    for argument in (config.cmd, *config.args):
        inputs.check_text(argument, "the command, or one of its arguments,", inputs.MAX_STRING)
    inputs.check_text(command.tag, "the tag", MAX_TAG)
    inputs.check_variables(config.envs)


async def _launch_on_record(
    sandbox: Sandbox, command: Command, listening: Listening, stack: AsyncExitStack
) -> Listener:
    config, key = command.config, listening.key
    if not (recorder := sandbox.recorder):
        return await launch(sandbox, command, listening.resumable, key, stack)
    argv, has_terminal = (config.cmd, *config.args), command.terminal is not None
    entry = await recorder.command(argv, config.cwd, command.user, has_terminal, key)
    try:
        listener = await launch(sandbox, command, listening.resumable, key, stack)
    except (SandlotError, AgentError) as error:
        await recorder.failed(entry, str(error))
        raise
    await recorder.started(entry, listener.pid)
    return listener


async def launch(
    sandbox: Sandbox, command: Command, resumable: bool, key: int, stack: AsyncExitStack
) -> Listener:
    async def start_with(accounts: Accounts, stamp: int) -> Listener:
        return await start_as(_describe(sandbox, command, accounts, stamp, key))

    async def start_as(launch: processes.Launch) -> Listener:
        try:
            started = processes.start(sandbox.agent, launch, resumable, key)
            return await stack.enter_async_context(started)
        except AgentError as error:
            # Clients ask for bash, which some images lack.
            if (error.step, error.errno, launch.argv[0]) == ("exec", errno.ENOENT, BASH):
                again = launch.id and f"{launch.id}-sh"  # the agent remembers the first's failure
                return await start_as(replace(launch, id=again, argv=(SH, *launch.argv[1:])))
            if explanation := _explain_start(error, launch):
                raise explanation from error
            raise

    # Accounts seldom change, and having the agent check the last ones saves a round trip.
    accounts, stamp = sandbox.last_accounts()
    if stamp:
        try:
            return await start_with(accounts, stamp)
        except Unauthenticated:
            pass  # the user may have been added since
        except AgentError as error:
            if error.step != "accounts":
                raise
    return await start_with(await sandbox.accounts(), 0)


def _describe(
    sandbox: Sandbox, command: Command, accounts: Accounts, stamp: int, key: int
) -> processes.Launch:
    config, user = command.config, sandbox.user(accounts, command.user)
    env = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
    env |= {**sandbox.variables(), **config.envs}
    env["SANDLOT_PATH"] = env["PATH"]  # for the template's profile to restore in a login shell
    terminal = command.terminal or Terminal(0, 0)
    return processes.Launch(
        id=f"{key:x}" if key else "",
        tag=command.tag,
        note=json.dumps(
            [config.cmd, config.args, config.envs, config.cwd], ensure_ascii=False
        ).encode(),
        timeout_ms=command.timeout_ms or 0,
        uid=user.uid,
        gid=user.gid,
        groups=user.groups,
        cwd=user.resolve(config.cwd or "", sandbox.record.system.build.workdir),
        argv=(config.cmd, *config.args),
        envp=[f"{name}={value}" for name, value in env.items()],
        input=Input.PTY if command.terminal else Input.PIPE if command.stdin else Input.NONE,
        cols=terminal.cols,
        rows=terminal.rows,
        accounts_stamp=stamp,
    )


def _read_note(note: bytes) -> Config:
    try:
        cmd, args, envs, cwd = json.loads(note)
        "".join([cmd, *args, *envs.keys(), *envs.values(), cwd or ""]).encode()  # all are text
        return Config(cmd, list(args), envs, cwd or None)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise MalformedReply from None


async def _conclude(sandbox: Sandbox, listener: Listener, exit_: Exit) -> Ended:
    limits = sandbox.record.size.memory_mb, sandbox.record.system.disk_mb
    ended = await exits.explain(exit_, sandbox.machine, *limits)
    level = "warn" if ended.reasons else "info"
    sandbox.log(level, f"process {listener.pid} ended: {ended.summary}")
    if sandbox.recorder:
        await sandbox.recorder.ended(listener.pid, ended)
    return ended


def _explain_start(error: AgentError, launch: processes.Launch) -> SandlotError | None:
    if error.step == "cwd":
        return InvalidArgument(f"cannot use {launch.cwd!r} as the working directory: {error}")
    if error.errno == errno.EAGAIN:
        return LimitReached(
            "the sandbox has reached its limit of processes; kill some commands, or run one as "
            "root to end the processes"
        )
    if (error.step, error.errno, launch.argv[0]) == ("exec", errno.ENOENT, SH):
        return InvalidArgument(
            f"the sandbox has no shell, neither {BASH} nor {SH}; give the command as a list"
        )
    if error.step == "exec":
        return InvalidArgument(f"cannot run {launch.argv[0][:200]!r}: {error}")
    if error.step in ("fork", "stdio"):
        return LimitReached(f"the sandbox has no room for another command or terminal: {error}")
    return None


def _explain(error: AgentError, selector: Selector) -> SandlotError:
    if error.errno == errno.ESRCH:
        subject = f"pid {selector}" if isinstance(selector, int) else f"tag {selector[:100]!r}"
        return NotFound(f"no running command has the {subject}")
    if error.step == "offset":
        return InvalidArgument(_PAST_THE_END)
    if error.step == "behind":
        return DataLost(
            "this listener fell further behind than the command's log holds, so it has missed "
            "output; connect again to go on from the present"
        )
    return WrongState(_WRONG_INPUT.get(error.step, f"the command could not be reached: {error}"))


@contextmanager
def _explained(selector: Selector) -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise _explain(error, selector) from error
