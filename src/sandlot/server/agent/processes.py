"""The agent's operations on commands."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum, IntFlag

from sandlot.server.agent.channel import Agent, Channel
from sandlot.server.agent.wire import (
    AgentError,
    Frame,
    MalformedReply,
    Reader,
    Repeated,
    blob,
    text,
    texts,
    u8,
    u32,
    u64,
)

_UNREAD = -1
_MAX_LISTING = 32 << 20
_MAX_OUTPUT = 32 << 10

Selector = int | str  # a pid or a tag


class Stream(IntEnum):
    STDOUT = 0
    STDERR = 1
    PTY = 2


class Input(IntEnum):
    NONE = 0
    PIPE = 1
    PTY = 2


class Cause(IntFlag):
    TIMED_OUT = 1
    SIGNALLED = 2
    OUT_OF_MEMORY = 4
    OUT_OF_PROCESSES = 8
    OUT_OF_DISK = 16


@dataclass(frozen=True, slots=True)
class Launch:
    id: str  # starting the same id again joins the first start
    tag: str
    note: bytes  # comes back in `running`
    timeout_ms: int  # 0 for none
    uid: int
    gid: int
    groups: Sequence[int]
    cwd: str
    argv: Sequence[str]
    envp: Sequence[str]
    input: Input
    cols: int
    rows: int
    accounts_stamp: int  # unless 0, the start fails with ESTALE if the accounts have another


@dataclass(frozen=True, slots=True)
class Output:
    stream: Stream
    data: bytes


@dataclass(frozen=True, slots=True)
class Exit:
    wait_status: int
    causes: Cause


def _exit(reply: Reader) -> Exit:
    return Exit(reply.u32() & 0xFFFF, Cause(reply.u32() & sum(Cause)))


class ConfirmWanted:
    """The log is filling with output that a resumable listener's client has not confirmed."""


class Listener:
    def __init__(self, channel: Channel, pid: int, offset: int, dropped: int) -> None:
        self.pid = pid
        self.dropped = dropped  # unread bytes that the log no longer held
        self._channel = channel
        self.offset = self._acknowledged = offset

    async def next(self, patience: float) -> Output | Exit | ConfirmWanted | None:
        """None after `patience` quiet seconds. Asking again marks the last output as delivered."""
        if self._acknowledged < self.offset:
            await self._channel.send(Frame.ACK, u64(self.offset))
            self._acknowledged = self.offset
        if await self._channel.quiet_for(patience):
            return None
        kind, reply = await self._channel.receive()
        if kind == Frame.EXIT:
            return _exit(reply)
        if kind == Frame.CONFIRM_WANTED:
            return ConfirmWanted()
        if kind != Frame.OUTPUT or len(reply) > 1 + _MAX_OUTPUT:
            raise MalformedReply
        output = Output(reply.choice(Stream), reply.rest())
        self.offset += len(output.data)
        return output


def _select(selector: Selector) -> bytes:
    if isinstance(selector, int):
        return u8(0) + u32(selector) + text("")
    return u8(1) + u32(0) + text(selector)


@asynccontextmanager
async def _listen(
    agent: Agent, operation: Frame, *fields: bytes, key: int
) -> AsyncIterator[Listener]:
    async with agent.open(operation, *fields, key=key) as channel:
        reply = await channel.expect(Frame.OK)
        yield Listener(channel, reply.u32(), reply.size(), reply.size())


def start(
    agent: Agent, launch: Launch, resumable: bool, key: int
) -> AbstractAsyncContextManager[Listener]:
    return _listen(
        agent,
        Frame.START,
        *(text(launch.id), text(launch.tag), blob(launch.note), u64(launch.timeout_ms)),
        *map(u32, (launch.uid, launch.gid, len(launch.groups), *launch.groups)),
        *(text(launch.cwd), texts(launch.argv), texts(launch.envp)),
        *(u8(launch.input), u32(launch.cols), u32(launch.rows), u64(launch.accounts_stamp)),
        u8(resumable),
        key=key,
    )


def attach(
    agent: Agent, selector: Selector, offset: int | None, resumable: bool, key: int
) -> AbstractAsyncContextManager[Listener]:
    """With no offset, goes on from the last output that any listener was sent."""
    fields = u64(_UNREAD if offset is None else offset), _select(selector), u8(resumable)
    return _listen(agent, Frame.ATTACH, *fields, key=key)


async def confirm(agent: Agent, selector: Selector, offset: int, leaving: bool, key: int) -> None:
    """`key` is the listener's."""
    await agent.call(Frame.CONFIRM, u64(offset), u8(leaving), _select(selector), key=key)


async def running(agent: Agent) -> list[tuple[int, str, bytes]]:
    """Each running command's pid, tag and note, newest first."""
    async with agent.open(Frame.COMMANDS) as channel:
        items = channel.each(Frame.ITEM, _MAX_LISTING)
        return [(item.u32(), item.text(), item.blob()) async for item in items]


async def exit_of(agent: Agent, selector: Selector) -> Exit | None:
    """None while it runs. Its output is left unread."""
    reply = await agent.call(Frame.EXIT_OF, _select(selector))
    return _exit(reply) if reply.u8() else None


async def signal(agent: Agent, selector: Selector, number: int, key: int) -> None:
    """For SIGKILL, returns once the command's own process has gone."""
    await agent.do(Frame.SIGNAL, u32(number), _select(selector), key=key)


async def feed(agent: Agent, selector: Selector, kind: Input, data: bytes, key: int) -> None:
    """Returns once the process's pipe or terminal has taken all of it."""
    with suppress(Repeated):
        async with agent.open(Frame.INPUT, u8(kind), _select(selector), key=key) as channel:
            await channel.send_data(data)
            await channel.finish()


async def close_stdin(agent: Agent, selector: Selector, key: int) -> None:
    await agent.do(Frame.CLOSE_STDIN, _select(selector), key=key)


async def has_done(agent: Agent, key: int) -> bool:
    """Whether an operation with this key has had its effect. The agent checks that first."""
    try:
        await agent.call(Frame.CLOSE_STDIN, _select(0), key=key)  # no command has that pid
    except AgentError as error:
        return isinstance(error, Repeated)
    raise MalformedReply


async def resize(agent: Agent, selector: Selector, cols: int, rows: int) -> None:
    await agent.call(Frame.RESIZE, u32(cols), u32(rows), _select(selector))
