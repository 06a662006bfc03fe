"""A template's start command, the wait until it is ready, and its warm kernel."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sandlot.server.errors import CommandFailed
from sandlot.server.model import Build, Service
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes import kernels
from sandlot.server.sandboxes.console import Console, Order, Say

READY_SECONDS = 600
_SETTLING_SECONDS, _QUIET_SECONDS, _QUIET_CPU_NS = 20, 1, 20_000_000


async def bring_up(console: Console, build: Build, say: Say | None = None) -> None:
    """Raises CommandFailed, which without `say` quotes the last output."""
    env = {**build.env, "E2B_SANDBOX": "true", "E2B_TEMPLATE_ID": build.template_id}
    if (service := build.service) and (service.start or service.ready):
        await _start(console, service, env, say)
    await kernels.warm(console, build, env)


async def _start(
    console: Console, service: Service, env: Mapping[str, str], say: Say | None
) -> None:
    tail = deque[str](maxlen=5)
    hear = say or tail.append

    def order(argv: Sequence[str]) -> Order:
        return Order(argv, service.user, service.workdir, env)

    async def start() -> None:
        try:
            if service.start:
                await console.run(order(service.start), hear)
        except CommandFailed as error:
            raise CommandFailed("\n".join([f"the start command failed: {error}", *tail])) from None

    starting = asyncio.create_task(start())
    waiting = asyncio.create_task(
        _poll(console, order(service.ready), hear) if service.ready else _settle(console.machine)
    )
    try:
        for finished in asyncio.as_completed([starting, waiting]):
            await finished
            if waiting.done():
                return waiting.result()
    finally:
        starting.cancel()
        waiting.cancel()
        await asyncio.gather(starting, waiting, return_exceptions=True)


async def _poll(console: Console, order: Order, say: Say) -> None:
    delay, last = 0.05, "it never ended"
    said = deque[str](maxlen=5)
    with suppress(TimeoutError):
        async with asyncio.timeout(READY_SECONDS):
            while True:
                await asyncio.sleep(delay)
                try:
                    return await console.run(order, said.append)
                except CommandFailed as error:
                    if not console.machine.alive:
                        raise
                    if (now := "; ".join([str(error), *said])) != last:
                        say(f"not ready yet: {(last := now)}")
                    said.clear()
                    delay = min(1.5 * delay, 2)
    raise CommandFailed(f"the ready command did not succeed in {READY_SECONDS} s:\n{last}")


async def _settle(machine: Machine) -> None:
    """With no ready command, a service counts as up once it has stopped using the CPU."""
    deadline, before = time.monotonic() + _SETTLING_SECONDS, None
    while time.monotonic() < deadline:
        try:
            used = (await asyncio.to_thread(machine.usage)).cpu_ns
        except OSError:
            raise CommandFailed(f"its sandbox died: {await machine.wait()}") from None
        if before is not None and used - before < _QUIET_CPU_NS:
            return
        before = used
        await asyncio.sleep(_QUIET_SECONDS)
