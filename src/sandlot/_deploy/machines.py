"""The sandboxes that a stopped server has left."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sandlot._local import LOCK_FILE, SetupError, lock_holder
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.container import ContainerRuntime
from sandlot.server.runtime.container.machine import Container
from sandlot.server.settings import Settings


@contextmanager
def _found(settings: Settings) -> Iterator[tuple[asyncio.Runner, list[Container]]]:
    """The caller holds the data folder's lock."""
    runtime = ContainerRuntime(DataFolder(settings.data_dir), settings.cgroup_parent, None)
    with closing(runtime), asyncio.Runner() as runner:
        found = [each for each in runner.run(runtime.recover()) if isinstance(each, Container)]
        for each in found:
            runner.run(each.swept())
        yield runner, found


def _is_frozen(container: Container) -> bool:
    freezer = Path(container.cgroup.freezer)
    v2 = freezer / "cgroup.freeze"
    state = v2 if v2.exists() else freezer / "freezer.state"
    return state.read_text().strip() not in ("0", "THAWED")


def _thaw(container: Container) -> None:
    with suppress(FileNotFoundError):
        container.cgroup.set_frozen(False)


@contextmanager
def held_still(settings: Settings) -> Iterator[int]:
    """Freezes those that have processes, with their disks and volumes synced. Yields how many.

    If this process is killed, the next server thaws them.
    """
    with _found(settings) as (_, found), ExitStack() as undo:
        alive = [each for each in found if each.alive]
        for each in alive:
            if not _is_frozen(each):
                undo.callback(_thaw, each)
                each.cgroup.set_frozen(True)
        for each in alive:  # only now, since they may share a volume
            try:
                each.flush()
            except OSError as error:
                raise SetupError(
                    f"the files of sandbox {_id(each)} cannot be synced: {error}",
                    "Try again, or start the server and kill that sandbox.",
                ) from error
        yield len(alive)


def shut_down(settings: Settings) -> int:
    """Ends every process as a reboot would, so that the next server finds each sandbox paused.

    Returns how many had processes.
    """
    with _found(settings) as (runner, found):
        alive, stuck = sum(each.alive for each in found), []
        for each in found:
            try:
                runner.run(each.stop())  # which unmounts its disk, and so syncs it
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


def _id(container: Container) -> str:
    return container.name.partition("-")[0]
