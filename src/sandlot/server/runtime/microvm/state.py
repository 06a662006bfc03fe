"""A VM's saved memory: a folder with QEMU's migration stream, and what that is bound to."""

import asyncio
import os
import socket
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from sandlot.server.model import MIB
from sandlot.server.runtime.microvm.monitor import Monitor, field
from sandlot.server.runtime.microvm.qemu import Hardware

KIT = "kit.erofs"  # the modules of the kernel that is in it, as a hard link
_STREAM, _MANIFEST = "stream", "manifest.json"
_STALLED_SECONDS = 120
_POLL_SECONDS = 0.002


@dataclass(frozen=True, slots=True)
class _Manifest:
    hardware: Hardware
    stream_bytes: int


_JSON = TypeAdapter(_Manifest)


def check(memory: Path) -> Hardware:
    try:
        manifest = _JSON.validate_json((memory / _MANIFEST).read_bytes())
    except ValueError:
        raise OSError(f"its saved {_MANIFEST} is damaged") from None
    if (memory / _STREAM).stat().st_size != manifest.stream_bytes:
        raise OSError(f"its saved {_STREAM} is damaged")
    return manifest.hardware


async def save(
    monitor: Monitor, hardware: Hardware, kit: Path, memory: Path, threads: Executor
) -> None:
    """Of a stopped guest. The server writes the file, so that QEMU never holds it."""

    def receive() -> None:
        room, buffer = (hardware.size.memory_mb * 65 // 64 + 64) * MIB, memoryview(bytearray(MIB))
        ours.settimeout(_STALLED_SECONDS)
        with (memory / _STREAM).open("wb") as file:
            while size := ours.recv_into(buffer):
                if file.tell() + size > room:
                    raise OSError("QEMU sent more than the guest's memory")
                file.write(buffer[:size])
            (memory / _MANIFEST).write_bytes(_JSON.dump_json(_Manifest(hardware, file.tell())))

    memory.mkdir()  # noqa: ASYNC240
    os.link(kit, memory / KIT)
    await monitor.execute("migrate-set-parameters", {"max-bandwidth": 1 << 40})
    ours, its = socket.socketpair()
    with ours:
        with its:
            await monitor.execute("getfd", {"fdname": "state"}, its.fileno())
        await monitor.execute("migrate", {"uri": "fd:state"})
        try:
            await asyncio.get_running_loop().run_in_executor(threads, receive)
        finally:
            ours.close()  # which ends a migration that has not
            outcome = await _outcome(monitor)
    if field(outcome, "status") != "completed":
        raise OSError(f"QEMU could not save it: {field(outcome, 'error-desc')}")


async def _outcome(monitor: Monitor) -> object:
    async with asyncio.timeout(_STALLED_SECONDS):
        while True:
            reply = await monitor.execute("query-migrate")
            if field(reply, "status") in ("completed", "failed", "cancelled"):
                return reply
            await asyncio.sleep(_POLL_SECONDS)


async def load(monitor: Monitor, incoming: socket.socket, memory: Path, threads: Executor) -> None:
    """Into a QEMU that waits for it. The guest stays stopped."""

    def send() -> None:
        incoming.settimeout(_STALLED_SECONDS)
        # QEMU may hang up before the stream's last part, which only describes it.
        with (memory / _STREAM).open("rb") as file, suppress(ConnectionError):
            incoming.sendfile(file)
            incoming.shutdown(socket.SHUT_WR)

    await asyncio.get_running_loop().run_in_executor(threads, send)
    async with asyncio.timeout(_STALLED_SECONDS):
        while await monitor.status() == "inmigrate":  # noqa: ASYNC110 (it has no event by default)
            await asyncio.sleep(_POLL_SECONDS)
