"""Calls to a guest's init. The sandbox's root can replace it, so every answer is bounded."""

import asyncio
import errno
import os
import socket
import stat
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sandlot.server.agent.channel import Agent, Channel
from sandlot.server.agent.wire import HEADER, AgentError, Frame, blob, text, texts, u8, u32, u64
from sandlot.server.errors import (
    InvalidArgument,
    LimitReached,
    SandboxUnreachable,
    SandlotError,
    TooLarge,
    WrongState,
)
from sandlot.server.layers.erofs import Parts
from sandlot.server.model import MIB, ChangeKind, FileChange, FileType
from sandlot.server.runtime import MAX_CHANGED_PATH_BYTES, Changes
from sandlot.server.runtime.microvm.links import INIT_PORT

_SECONDS = 30
_SURVEY_SECONDS = 600
_KINDS = (ChangeKind.ADDED, ChangeKind.CHANGED, ChangeKind.DELETED)
_TYPES = {stat.S_IFREG: FileType.FILE, stat.S_IFDIR: FileType.DIR, stat.S_IFLNK: FileType.SYMLINK}
_RESET, _LINGER = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


@dataclass(frozen=True, slots=True)
class Volume:
    path: str
    read_only: bool


def _listed(volumes: Sequence[Volume]) -> bytes:
    return u32(len(volumes)) + b"".join(text(each.path) + u8(each.read_only) for each in volumes)


def new_socket() -> socket.socket:
    """Closing it resets it, which the guest sees at once, as it would a Unix socket's hang-up."""
    connection = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
    return connection


class Init:
    """Unless a method says otherwise, a failure is an OSError."""

    def __init__(self, dial: Callable[[int], Awaitable[socket.socket]]) -> None:
        self._dial = partial(dial, INIT_PORT)
        self._agent = Agent(self._dial, self._explain)

    async def _explain(self, error: OSError) -> SandlotError:
        return SandboxUnreachable(str(error))

    @asynccontextmanager
    async def _open(
        self, operation: Frame, *fields: bytes, seconds: float | None = _SECONDS
    ) -> AsyncIterator[Channel]:
        try:
            async with asyncio.timeout(seconds), self._agent.open(operation, *fields) as channel:
                yield channel
        except TimeoutError:
            raise TimeoutError(errno.ETIMEDOUT, "its guest does not answer") from None
        except (SandboxUnreachable, LimitReached) as error:
            raise OSError(f"its guest does not answer: {error}") from None
        except AgentError as error:
            raise OSError(error.errno, str(error), error.step[:600]) from None

    async def _call(self, operation: Frame, *fields: bytes, seconds: float = _SECONDS) -> None:
        async with self._open(operation, *fields, seconds=seconds) as channel:
            await channel.expect(Frame.OK)

    async def freeze(self, seconds: float = _SECONDS) -> None:
        """Stops the sandbox's processes. The init and the kernel go on."""
        await self._call(Frame.VM_FREEZE, seconds=seconds)

    async def thaw(self) -> None:
        """First sets the clock, and reseeds the random generator."""
        await self._call(Frame.VM_THAW, u64(time.time_ns()), blob(os.urandom(32)))

    async def sync(self, seconds: float) -> None:
        await self._call(Frame.VM_SYNC, seconds=seconds)

    async def mount(self, volumes: Sequence[Volume], insist: bool) -> None:
        """Without `insist`, which renames what is in the way, it may raise InvalidArgument."""
        try:
            await self._call(Frame.VM_MOUNT, u8(insist), _listed(volumes))
        except OSError as error:
            if insist or error.errno not in (errno.ENOTDIR, errno.ENAMETOOLONG):
                raise
            raise InvalidArgument(
                f"cannot mount a volume at {error.filename}: a part of it is a file, a symlink or "
                "too long"
            ) from None

    async def unmount(self, volumes: Sequence[Volume]) -> None:
        """Raises WrongState if one is in use. `mount` brings back those that went."""
        try:
            await self._call(Frame.VM_UNMOUNT, _listed(volumes))
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            where = next((x.path for x in volumes if x.path == error.filename), "a volume")
            raise WrongState(
                f"a process has a file or folder in {where} open, or has it mounted, and could not "
                "be restored if that volume changed"
            ) from None

    async def dial_port(self, port: int, loopback: bool) -> socket.socket:
        """The connection carries the port's bytes once the init has answered."""
        loop, request, reply = asyncio.get_running_loop(), u32(port) + u8(loopback), b""
        with ExitStack() as undo:
            connection = undo.enter_context(await self._dial())
            async with asyncio.timeout(_SECONDS):
                await loop.sock_sendall(
                    connection, HEADER.pack(len(request), Frame.VM_DIAL) + request
                )
                while (missing := HEADER.size - len(reply)) and (
                    more := await loop.sock_recv(connection, missing)
                ):
                    reply += more
            if reply != HEADER.pack(0, Frame.OK):
                raise ConnectionRefusedError(errno.ECONNREFUSED, f"nothing listens on port {port}")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER)
            undo.pop_all()
        return connection

    async def export(self, archive: Path, omit: Sequence[Parts], max_bytes: int) -> None:
        """Writes a frozen sandbox's changes as a tar archive. Raises TooLarge too."""
        omitted = texts(["/" + "/".join(path) for path in omit])
        with archive.open("wb") as file:
            async with self._open(Frame.VM_EXPORT, omitted, seconds=None) as channel:
                async for data in channel.data():
                    if file.tell() + len(data) > max_bytes:
                        raise TooLarge(f"its changes take more than {max_bytes // MIB:,} MiB")
                    await asyncio.to_thread(file.write, data)

    async def changes(self, path: str) -> list[FileChange]:
        """Raises TooLarge and InvalidArgument too."""
        found = Changes(path)
        try:
            async with self._open(Frame.VM_CHANGES, text(path), seconds=_SURVEY_SECONDS) as channel:
                async for item in channel.each(Frame.ITEM, 2 * MAX_CHANGED_PATH_BYTES):
                    kind, mode = _KINDS[item.u8() % len(_KINDS)], item.u32()
                    found.add(
                        FileChange(item.text(), kind, _TYPES.get(mode & 0o170000, FileType.OTHER))
                    )
        except OSError as error:
            if error.errno == errno.EMLINK:
                raise InvalidArgument(
                    f"{error.filename} is a symlink; name the path that it leads to"
                ) from None
            if error.errno == errno.ELOOP:
                raise TooLarge(f"the folders in {path} are nested over 300 deep") from None
            raise
        return found
