"""The sandboxes that a stopped server has left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from sandlot._local import LOCK_FILE, SetupError, lock_holder
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.container.machine import Container
from sandlot.server.runtime.microvm.machine import Vm
from sandlot.server.sandboxes.machines import open_runtime
from sandlot.server.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def _found(settings: Settings) -> Iterator[tuple[asyncio.Runner, list[Container | Vm]]]:
    """The caller holds the data folder's lock."""
    runtime = open_runtime(DataFolder(settings.data_dir), settings)
    with closing(runtime), asyncio.Runner() as runner:
        found = runner.run(runtime.recover())
        for each in found:
            runner.run(each.swept())
        yield runner, found


@contextmanager
def held_still(settings: Settings) -> Iterator[int]:
    """Freezes those that have processes, with their disks and volumes synced. Yields how many.

    If this process is killed, the next server thaws them.
    """

    async def freeze(machine: Container | Vm) -> None:
        if not machine.frozen:
            running.append(machine)
            await machine.freeze()

    running: list[Container | Vm] = []
    with _found(settings) as (runner, found):
        alive = [each for each in found if each.alive]
        try:
            for step in (freeze, _sync):  # all are frozen first, since they may share a volume
                for name, error in runner.run(_for_each(alive, step)).items():
                    raise SetupError(
                        f"the files of sandbox {name} cannot be synced: {error}",
                        "Try again, or start the server and kill that sandbox.",
                    ) from error
            yield len(alive)
        finally:  # one that fails has died, or else the next server tries again
            runner.run(_for_each(running, lambda each: each.thaw()))


async def _for_each(
    machines: Collection[Container | Vm], step: Callable[[Container | Vm], Awaitable[None]]
) -> dict[str, OSError]:
    """At once, since a VM may take its time. Returns the failures, by sandbox."""

    async def attempt(machine: Container | Vm) -> None:
        try:
            await step(machine)
        except OSError as error:
            failures[_id(machine)] = error

    failures: dict[str, OSError] = {}
    await asyncio.gather(*map(attempt, machines))
    return failures


async def _sync(machine: Container | Vm) -> None:
    if machine.hibernated:
        return
    try:
        await machine.sync()
    except OSError as error:
        if not isinstance(machine, Vm):
            raise
        # No tenant may prevent a backup.
        await machine.sync_host()
        log.warning("sandbox %s is saved as after a power cut: %s", _id(machine), error)


async def _end(machine: Container | Vm) -> None:
    try:
        if machine.alive and not machine.hibernated:
            with suppress(OSError):  # it then loses what a power cut would lose
                await machine.freeze()
                await machine.sync()
        await machine.stop()
    finally:  # or the next server would take it for dead and delete its files
        machine.home.record(boot_id="", cgroup={})


def shut_down(settings: Settings) -> int:
    """Ends every process as a reboot would, so that the next server finds each sandbox paused.

    Returns how many had processes.
    """
    with _found(settings) as (runner, found):
        alive = sum(each.alive for each in found)
        failures = runner.run(_for_each(found, _end))
    if stuck := [f"{name} ({str(x) or 'it is still exiting'})" for name, x in failures.items()]:
        raise SetupError(
            f"a process or cgroup may be left of these sandboxes: {', '.join(stuck)}",
            "Their files are kept. Reboot, and run this again.",
        )
    return alive


def forget_runs(folder: DataFolder) -> None:
    """For a new container: the processes went with the last one, under the same boot id.

    It does nothing while another container's server, or a backup, has the folder.
    """
    if lock_holder(folder.root / LOCK_FILE) is None:
        for record in folder.sandboxes.glob("*/machine.json"):
            record.unlink()


def _id(machine: Container | Vm) -> str:
    return machine.name.partition("-")[0]
