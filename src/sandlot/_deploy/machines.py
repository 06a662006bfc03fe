"""The sandboxes that a stopped server has left. The caller holds the data folder's lock."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.container import ContainerRuntime
from sandlot.server.runtime.container.machine import Container
from sandlot.server.settings import Settings


@contextmanager
def _found(settings: Settings) -> Iterator[tuple[asyncio.Runner, list[Container]]]:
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
                    f"the files of sandbox {each.name.partition('-')[0]} cannot be synced: {error}",
                    "Try again, or start the server and kill that sandbox.",
                ) from error
        yield len(alive)


def shut_down(settings: Settings) -> int:
    """Ends every process as a reboot would, so that the next server finds each sandbox paused.

    Returns how many had processes.
    """
    with _found(settings) as (runner, found):
        alive = sum(each.alive for each in found)
        for each in found:
            runner.run(each.stop())  # which unmounts its disk, and so syncs it
            each.home.record(boot_id="", cgroup={})
    return alive
