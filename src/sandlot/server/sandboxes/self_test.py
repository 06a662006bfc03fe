"""Whether this host can save a sandbox's memory. Only a real save and restore shows it."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace

from sandlot._local import SetupError
from sandlot.server.errors import SandlotError, Unsupported
from sandlot.server.folder import DataFolder
from sandlot.server.isolation import Isolation
from sandlot.server.runtime import MachineSpec, Runtime
from sandlot.server.sandboxes.machines import greet, machine_name

FIX = "Run scripts/install-criu, or set `criu` to a CRIU that is newer than the kernel."
_RETRY_SECONDS = 60

log = logging.getLogger(__name__)


async def prove(runtime: Runtime, spec: MachineSpec) -> None:
    """Raises SetupError if memory cannot be saved, and SandlotError if nothing can even start."""
    runtime.memory_saver(spec.isolation)
    machine = await runtime.start(replace(spec, name=machine_name(spec.name, 1)))
    try:
        await greet(machine)
        try:
            await machine.freeze()
            await runtime.hibernate(machine, None)
            await runtime.wake(machine, replace(spec, name=machine_name(spec.name, 2)))
            await greet(machine)
        except (OSError, SandlotError) as error:
            raise SetupError(f"a trial save and restore failed: {error}") from error
    finally:
        await machine.destroy()


class SelfTest:
    """Runs at the first need. A pass holds until the kernel or one of the programs changes."""

    def __init__(self, runtime: Runtime, spec: MachineSpec, folder: DataFolder) -> None:
        self._runtime = runtime
        self._spec = spec
        self._folder = folder
        self._memo = folder.cache / "memory-saver"
        self._passed = self._memo.read_text() if self._memo.exists() else None
        self._failed: tuple[str, float, SetupError] | None = None
        self._testing = asyncio.Lock()

    async def require(self, isolation: Isolation) -> None:
        """Must not be cancelled."""
        try:
            if saver := self._runtime.memory_saver(isolation):
                async with self._testing:
                    if saver != self._passed:
                        await self._test(saver, replace(self._spec, isolation=isolation))
        except SetupError as error:
            raise Unsupported(f"this host cannot save a sandbox's memory: {error}. {FIX}") from None

    async def _test(self, saver: str, spec: MachineSpec) -> None:
        if self._failed and self._failed[0] == saver and time.monotonic() < self._failed[1]:
            raise self._failed[2].with_traceback(None)
        try:
            await prove(self._runtime, spec)
        except SetupError as error:
            log.warning("sandboxes cannot hibernate: %s", error)
            self._failed = saver, time.monotonic() + _RETRY_SECONDS, error
            raise
        self._passed = saver
        with suppress(OSError):
            await asyncio.to_thread(self._folder.write, self._memo, saver.encode())
