"""Why a guest stopped. It wrote its console itself, so only one plain line of that is taken."""

import base64
import re
from contextlib import suppress

from sandlot.server.runtime.microvm import qemu
from sandlot.server.runtime.microvm.monitor import Monitor

KVM_FAILED = "KVM could not run its code"
_PANIC = re.compile(rb"Kernel panic - not syncing: ([ -~]{0,200})")
_HALT = re.compile(rb"^sandlot: ([ -~]{1,200})", re.MULTILINE)


async def read_console(monitor: Monitor) -> bytes:
    wanted = {"device": qemu.CONSOLE, "size": qemu.CONSOLE_BYTES, "format": "base64"}
    with suppress(ValueError):
        return base64.b64decode(str(await monitor.execute("ringbuf-read", wanted)))
    return b""


async def wait(monitor: Monitor) -> str:
    """Raises OSError if it is QEMU that ends."""
    while (status := await monitor.status(seconds=None)) not in ("shutdown", "internal-error"):
        await monitor.event()
    if status == "internal-error":
        return KVM_FAILED
    console = await read_console(monitor)
    if panics := _PANIC.findall(console):
        return f"its kernel panicked: {panics[-1].decode().removesuffix(' ]---')}"
    halts = _HALT.findall(console)
    return halts[0].decode() if halts else "it was shut down from inside"
