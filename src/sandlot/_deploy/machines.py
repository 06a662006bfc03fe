"""The sandboxes that a stopped server has left."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from sandlot._local import LOCK_FILE, SetupError, lock_holder
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.container.machine import Container
from sandlot.server.runtime.microvm.machine import Vm
from sandlot.server.sandboxes.machines import open_runtime
from sandlot.server.settings import Settings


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

    def thaw(machine: Container | Vm) -> None:
        with suppress(OSError):  # it has died, or else the next server tries again
            runner.run(machine.thaw())

    with _found(settings) as (runner, found), ExitStack() as undo:
        alive = [each for each in found if each.alive]
        try:
            for each in alive:
                if not each.frozen:
                    undo.callback(thaw, each)
                    runner.run(each.freeze())
            for each in alive:  # only now, since they may share a volume
                if not each.hibernated:
                    runner.run(each.sync())
        except OSError as error:
            raise SetupError(
                f"the files of sandbox {_id(each)} cannot be synced: {error}",
                "Try again, or start the server and kill that sandbox.",
            ) from error
        yield len(alive)


async def _end(machine: Container | Vm) -> None:
    if machine.alive and not machine.hibernated:
        with suppress(OSError):  # it then loses what a power cut would lose
            await machine.freeze()
            await machine.sync()
    await machine.stop()


def shut_down(settings: Settings) -> int:
    """Ends every process as a reboot would, so that the next server finds each sandbox paused.

    Returns how many had processes.
    """
    with _found(settings) as (runner, found):
        alive, stuck = sum(each.alive for each in found), []
        for each in found:
            try:
                runner.run(_end(each))
            except OSError as error:
                stuck.append(f"{_id(each)} ({str(error) or 'it is still exiting'})")
            # Even so, or the next server would take it for dead and delete its files.
            each.home.record(boot_id="", cgroup={})
    if stuck:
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
