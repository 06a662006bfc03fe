"""A client of QEMU's machine protocol, QMP. A guest may have taken QEMU over, so it is bounded."""

import asyncio
import errno
import json
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

ADDRESS = "\0sandlot-monitor"  # in QEMU's net namespace, where no guest's process is
_MAX_MESSAGE = 1 << 18
_SECONDS = 60


class Monitor:
    """Every failure is an OSError. A QEMU that is frozen answers once it is thawed."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._replies: dict[str, asyncio.Future[Mapping[str, Any]]] = {}
        self._event = asyncio.Event()
        self._reading = asyncio.create_task(self._read())
        with suppress(OSError):
            self._send({"execute": "qmp_capabilities"})

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def closed(self) -> None:
        await asyncio.wait([self._reading])

    def _send(self, request: Mapping[str, object], *fds: int) -> None:
        data = json.dumps(request).encode() + b"\n"
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fd.to_bytes(4, "little")) for fd in fds]
        if self._socket.sendmsg([data], rights, socket.MSG_NOSIGNAL) != len(data):
            raise OSError(errno.EAGAIN, "QEMU does not read its monitor")

    async def _read(self) -> None:
        loop, rest = asyncio.get_running_loop(), b""
        with self._socket, suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
            while len(rest) < _MAX_MESSAGE and (data := await loop.sock_recv(self._socket, 4096)):
                *lines, rest = (rest + data).split(b"\n")
                for message in map(json.loads, lines):
                    if (reply := self._replies.get(message.get("id"))) and not reply.done():
                        reply.set_result(message)
                    elif "event" in message:
                        self._event.set()
        self._event.set()

    async def event(self) -> None:
        """Returns if there has been one since it last did, or the connection has ended."""
        await self._event.wait()
        if not self._reading.done():
            self._event.clear()

    async def execute(
        self,
        command: str,
        arguments: Mapping[str, object] = {},
        *fds: int,
        seconds: float | None = _SECONDS,
    ) -> Any:
        if self._reading.done():
            raise _exited()
        key = secrets.token_hex(8)  # QEMU may still be answering an earlier server
        reply = self._replies[key] = asyncio.get_running_loop().create_future()
        try:
            self._send({"execute": command, "arguments": arguments, "id": key}, *fds)
            either: list[asyncio.Future[Any]] = [reply, self._reading]
            if not (await asyncio.wait(either, timeout=seconds, return_when="FIRST_COMPLETED"))[0]:
                raise TimeoutError(errno.ETIMEDOUT, "QEMU does not answer")
        finally:
            del self._replies[key]
        if not reply.done():
            raise _exited()
        if "return" not in (message := reply.result()):
            raise OSError(f"QEMU refused to {command}: {field(message.get('error'), 'desc')}")
        return message["return"]

    async def status(self, seconds: float | None = _SECONDS) -> str:
        return field(await self.execute("query-status", seconds=seconds), "status")


def _exited() -> OSError:
    return ProcessLookupError(errno.ESRCH, "QEMU has exited")


def field(reply: object, name: str) -> str:
    return str(reply.get(name))[:300] if isinstance(reply, dict) else ""
