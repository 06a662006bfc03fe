"""Commands in a machine that is nobody's sandbox yet: a build's steps, and a template's service."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sandlot.server.agent import filesystem, processes
from sandlot.server.agent.channel import Agent
from sandlot.server.agent.processes import Exit, Input, Output
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import CommandFailed, SandlotError
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes import exits
from sandlot.server.sandboxes.accounts import Accounts, User
from sandlot.server.templates import trust

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_LINE = 2000
_PATIENCE = 0.25

Say = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Order:
    argv: Sequence[str]
    user: str
    workdir: str | None  # None for the user's home
    env: Mapping[str, str]
    login: bool = True  # with the variables that a sandbox's commands have, and Docker's lack


class _Lines:
    """A carriage return starts its line again, as a progress bar means it to."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._rest = b""

    def feed(self, data: bytes) -> None:
        *whole, rest = (self._rest + data).split(b"\n")
        self._rest = rest[rest.rfind(b"\r", 0, -1) + 1 :][: 4 * MAX_LINE]
        for line in whole:
            last = line.rstrip(b"\r").rpartition(b"\r")[2]
            self._say(last[: 4 * MAX_LINE].decode(errors="replace")[:MAX_LINE])

    def end(self) -> None:
        if self._rest:
            self.feed(b"\n")


class Console:
    def __init__(self, machine: Machine, memory_mb: int, disk_mb: int) -> None:
        self.machine = machine
        self._limits = memory_mb, disk_mb
        self._agent = Agent(machine.dial_agent, self._explain)

    async def _explain(self, error: OSError) -> SandlotError:
        why = str(error) if self.machine.alive else await self.machine.wait()
        return CommandFailed(f"its sandbox died: {why}")

    async def run(self, order: Order, say: Say) -> None:
        """Raises CommandFailed. If this is cancelled, the command runs on."""
        await self._follow(await self._launch(order), say, b"", asyncio.Event())

    async def leave_running(self, order: Order, tag: str, question: bytes, answer: str) -> None:
        """Asks on its stdin, and returns once a line of its output ends with `answer`."""
        answered, tail = asyncio.Event(), deque[str](maxlen=5)

        def hear(line: str) -> None:
            tail.append(line)
            if line.endswith(answer):
                answered.set()

        launch = replace(await self._launch(order), tag=tag, input=Input.PIPE)
        try:
            await self._follow(launch, hear, question, answered)
            if not answered.is_set():
                raise CommandFailed("it ended")
        except CommandFailed as error:
            raise CommandFailed("\n".join([str(error), *tail])) from None

    async def _follow(
        self, launch: processes.Launch, say: Say, stdin: bytes, enough: asyncio.Event
    ) -> None:
        streams = _Lines(say), _Lines(say), _Lines(say)
        try:
            async with processes.start(self._agent, launch, False, 0) as listener:
                if stdin:
                    with suppress(AgentError):  # it has ended already
                        await processes.feed(self._agent, listener.pid, Input.PIPE, stdin, 0)
                while not isinstance(event := await listener.next(_PATIENCE), Exit):
                    if isinstance(event, Output):
                        streams[event.stream].feed(event.data)
                    if enough.is_set():
                        return
        except AgentError as error:
            what = f"enter {launch.cwd!r}" if error.step == "cwd" else f"run {launch.argv[0]!r}"
            raise CommandFailed(f"cannot {what[:300]}: {error}") from error
        finally:
            for stream in streams:
                stream.end()
        if failure := (await exits.explain(event, self.machine, *self._limits)).error:
            raise CommandFailed(failure)

    async def _or_root(self, home: str) -> str:
        try:
            await filesystem.stat(self._agent, home)
        except AgentError:
            return "/"
        return home

    async def identity(self, name: str) -> User:
        files = await filesystem.accounts(self._agent, 0) or (0, b"", b"")
        return Accounts(*files[1:]).identity(name)

    async def _launch(self, order: Order) -> processes.Launch:
        user = await self.identity(order.user)
        env = {"PATH": DEFAULT_PATH, "HOME": user.home, **trust.VARIABLES, **order.env}
        if order.login:
            env = {"USER": user.name, "LOGNAME": user.name, **env, "SANDLOT_PATH": env["PATH"]}
        return processes.Launch(
            id="",
            tag="",
            note=json.dumps([order.argv[0], order.argv[1:], {}, order.workdir]).encode(),
            timeout_ms=0,
            uid=user.uid,
            gid=user.gid,
            groups=user.groups,
            cwd=order.workdir or await self._or_root(user.home),
            argv=order.argv,
            envp=[f"{name}={value}" for name, value in env.items()],
            input=Input.NONE,
            cols=0,
            rows=0,
            accounts_stamp=0,
        )
