"""The agent's operations on files. Paths are absolute, and only the agent ever follows them."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum

from sandlot.server.agent.channel import Agent, Channel
from sandlot.server.agent.wire import (
    Frame,
    MalformedReply,
    Reader,
    Repeated,
    blob,
    text,
    u8,
    u32,
    u64,
)

_MAX_LISTING = 32 << 20
_MAX_POLL = 8 << 20
_MAX_ACCOUNT_FILE = 512 << 10
_LAST_SECOND = 253402300799  # of the year 9999, beyond which clients cannot parse a time


class EventType(IntEnum):
    CREATE = 1
    WRITE = 2
    REMOVE = 3
    RENAME = 4
    CHMOD = 5


@dataclass(frozen=True, slots=True)
class Status:
    """Of a name itself, not of what it links to."""

    mode: int
    target_mode: int  # 0 unless it is a symlink that leads somewhere
    uid: int
    gid: int
    size: int
    seconds: int
    nanoseconds: int
    target: str  # fully resolved
    metadata: Mapping[str, bytes]


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    name: str
    status: Status | None


@dataclass(frozen=True, slots=True)
class Download:
    size: int  # of the whole file, when it was opened
    seconds: int
    offset: int
    version: str  # differs once the file has been changed or replaced
    chunks: AsyncIterator[bytes]


def _seconds(reply: Reader) -> int:
    return min(max(0, reply.i64()), _LAST_SECOND)


def _status(reply: Reader) -> Status:
    modes = reply.u32() & 0xFFFF, reply.u32() & 0xFFFF
    fields = reply.u32(), reply.u32(), reply.size(), _seconds(reply), reply.u32() % 10**9
    target, metadata = reply.text(), {}
    while key := reply.text():
        metadata[key] = reply.blob()
    return Status(*modes, *fields, target, metadata)


def _event(item: Reader) -> Event:
    return Event(item.choice(EventType), item.text(), _status(item) if len(item) else None)


async def accounts(agent: Agent, known_stamp: int) -> tuple[int, bytes, bytes] | None:
    """A new stamp with /etc/passwd and /etc/group, or None if they have not changed."""
    reply = await agent.call(Frame.ACCOUNTS, u64(known_stamp))
    if (stamp := reply.i64()) == known_stamp:
        return None
    return stamp, reply.blob()[:_MAX_ACCOUNT_FILE], reply.blob()[:_MAX_ACCOUNT_FILE]


async def stat(agent: Agent, path: str) -> Status:
    return _status(await agent.call(Frame.STAT, text(path)))


async def children(agent: Agent, path: str) -> AsyncGenerator[tuple[str, Status]]:
    async with agent.open(Frame.LIST, text(path)) as channel:
        async for item in channel.each(Frame.ITEM, _MAX_LISTING):
            yield item.text(), _status(item)


async def make_dir(agent: Agent, path: str, uid: int, gid: int, key: int) -> Status:
    try:
        return _status(await agent.call(Frame.MAKE_DIR, text(path), u32(uid), u32(gid), key=key))
    except Repeated:
        return await stat(agent, path)


async def move(agent: Agent, source: str, destination: str, uid: int, gid: int, key: int) -> Status:
    fields = text(source), text(destination), u32(uid), u32(gid)
    try:
        return _status(await agent.call(Frame.MOVE, *fields, key=key))
    except Repeated:
        return await stat(agent, destination)


async def remove(agent: Agent, path: str, key: int) -> None:
    await agent.do(Frame.REMOVE, text(path), key=key)


@asynccontextmanager
async def read(agent: Agent, path: str, offset: int, length: int | None) -> AsyncIterator[Download]:
    """A negative offset counts from the end."""
    fields = text(path), u64(offset), u64(-1 if length is None else length)
    async with agent.open(Frame.READ, *fields) as channel:
        reply = await channel.expect(Frame.OK)
        size, seconds, offset = reply.size(), _seconds(reply), reply.size()
        version = f"{size:x}-{reply.i64():x}-{seconds:x}.{reply.u32():x}"
        yield Download(size, seconds, offset, version, channel.data())


async def write(
    agent: Agent,
    path: str,
    uid: int,
    gid: int,
    metadata: Mapping[str, str],
    content: AsyncIterable[bytes],
    key: int,
) -> None:
    """If `content` raises, the file is left as it was."""
    pairs = b"".join(text(name) + blob(value.encode()) for name, value in metadata.items())
    fields = text(path), u32(uid), u32(gid), blob(pairs + text(""))
    with suppress(Repeated):
        async with agent.open(Frame.WRITE, *fields, key=key) as channel:
            async for chunk in content:
                await channel.send_data(chunk)
            await channel.finish()


class Watch:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def next(self, patience: float) -> Event | None:
        """None after `patience` quiet seconds."""
        if await self._channel.quiet_for(patience):
            return None
        return _event(await self._channel.expect(Frame.ITEM))


@asynccontextmanager
async def watch(agent: Agent, path: str, recursive: bool, entries: bool) -> AsyncIterator[Watch]:
    async with agent.open(Frame.WATCH, text(""), text(path), u8(recursive), u8(entries)) as channel:
        await channel.expect(Frame.OK)
        yield Watch(channel)


async def add_watcher(
    agent: Agent, name: str, path: str, recursive: bool, entries: bool, key: int
) -> None:
    await agent.do(Frame.WATCH, text(name), text(path), u8(recursive), u8(entries), key=key)


async def poll_watcher(agent: Agent, name: str, wait_ms: int, key: int) -> tuple[str, list[Event]]:
    """The watched path, and the events since the last poll. It waits if there are none."""
    events: list[Event] = []
    total = 0
    async with agent.open(Frame.WATCH_POLL, text(name), u32(wait_ms), key=key) as channel:
        while True:
            kind, reply = await channel.receive()
            if kind == Frame.OK:
                return reply.text(), events
            total += len(reply)
            if kind != Frame.ITEM or total > _MAX_POLL:
                raise MalformedReply
            events.append(_event(reply))


async def remove_watcher(agent: Agent, name: str, key: int) -> None:
    await agent.do(Frame.WATCH_REMOVE, text(name), key=key)
