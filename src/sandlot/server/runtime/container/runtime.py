"""Starting, saving and waking containers."""

import asyncio
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.errors import RestoreFailed, WrongState
from sandlot.server.layers import workers
from sandlot.server.model import MIB
from sandlot.server.runtime import Export, Machine, MachineSpec, loop, runc, stage
from sandlot.server.runtime.cgroups import UNIFIED
from sandlot.server.runtime.container import criu, hardware, holdings, images, oci, quotas, rootfs
from sandlot.server.runtime.container.machine import Container
from sandlot.server.runtime.container.surveyor import Surveyor
from sandlot.server.runtime.descriptors import closing as closing_fd
from sandlot.server.runtime.disks import FIRST_HOST_ID, copy_live, copy_sparse, mount_again
from sandlot.server.runtime.home import MEMORY, Home
from sandlot.server.runtime.host import Host, run_on
from sandlot.server.tasks import uncancelled

# RLIMIT_NPROC holds each guest user to max_processes. The cgroup allows this many more, so that
# root can still run a command after another user's fork bomb.
_SPARE_PROCESSES = 32
_SPARE_MEMORY = 64 * MIB  # for runc and CRIU, which work inside the cgroup
_MOST_SAVED = 16  # times its memory limit


class _Rehearsed(Exception):
    """Ends a trial restore that has gone well, before any process runs."""


class ContainerRuntime:
    def __init__(self, host: Host, criu_program: Path | None) -> None:
        self._host = host
        self._criu = criu_program
        self._spread = hardware.CpuSpread()
        self._surveyor = Surveyor(host.stage)

    def close(self) -> None:
        self._surveyor.threads.shutdown()

    def at(self, folder: Path) -> Container:
        return Container(self._host, Home(folder), self._spread, self._surveyor)

    def memory_saver(self) -> str:
        files = programs.find_criu(self._criu), Path(programs.find("runc"))
        return " ".join([os.uname().release, *(f"{x}@{x.stat().st_mtime_ns}" for x in files)])

    async def start(self, spec: MachineSpec, saved: Path | None = None) -> Machine:
        if saved is None:
            return await self._start(spec, None, None)
        return await self._start(
            spec, saved / Home.DISK, saved / MEMORY if (saved / MEMORY).exists() else None
        )

    async def _start(
        self, spec: MachineSpec, disk: Path | None, memory: Path | None, trial: bool = False
    ) -> Machine:
        container = self.at(self._host.folder.sandboxes / spec.name)

        def launch() -> None:
            container.begin_run()
            if disk:
                (copy_live if trial else copy_sparse)(disk, container.home.disk)
            else:
                self._host.disks.create(container.home.disk, spec.disk_mb)
            self._launch(container, spec, memory, trial=trial)

        container.place(spec.size)
        try:
            await run_on(
                self._host.restorers if disk else self._host.starters, launch, "start a sandbox"
            )
        except Exception:
            await container.destroy()
            raise
        return container

    async def rehearse(self, spec: MachineSpec, saved: Path) -> None:
        await self._rehearse(spec, saved / Home.DISK, saved / MEMORY)

    async def _rehearse(self, spec: MachineSpec, disk: Path, memory: Path) -> None:
        try:
            await self._start(spec, disk, memory, trial=True)
        except _Rehearsed:
            return
        except WrongState as error:
            raise WrongState(f"a trial showed that it could not be restored: {error}") from error

    async def wake(self, machine: Machine, spec: MachineSpec) -> None:
        container = _ours(machine)
        restoring = container.hibernated

        def launch() -> None:
            home = container.home = container.home.for_next_run(spec.name)
            container.begin_run()
            if restoring:
                home.begin_waking()
            self._launch(container, spec, home.waking if restoring else None, again=True)

        await container.stop()
        container.place(spec.size)
        try:
            await run_on(self._host.restorers, launch, "start the sandbox again")
        except Exception:
            await container.stop()
            await container.end_waking(may_have_run=container.home.pid_file.exists())
            raise
        await container.end_waking(may_have_run=True)

    def _launch(
        self,
        container: Container,
        spec: MachineSpec,
        memory: Path | None,
        *,
        again: bool = False,
        trial: bool = False,
    ) -> None:
        cgroup, home = container.cgroup, container.home

        def confine() -> None:
            if memory and container.pid not in cgroup.pids():
                raise OSError("CRIU put its processes outside its cgroup")
            self._host.limit_parent()
            cgroup.limit_processes(spec.max_processes + _SPARE_PROCESSES)
            container.apply_first_size(spec.size, restored=memory is not None)
            if trial:
                raise _Rehearsed
            quotas.apply(container.pid, container.pidfd)
            container.screen_uplink(spec.screen)
            if memory:
                container.release_restored()

        with _restoring():
            setting = images.check(memory) if memory else images.Setting({}, 0)
        with self._host.stage.bundle(spec, home.disk) as agent:
            hardware.lay_out(stage.BUNDLE, cgroup.views(), setting.hardware)
            for volume in spec.volumes:
                rootfs.make_mount_point(stage.ROOTFS, volume.path, insist=again and not memory)
            path = f"{self._host.cgroups.oci_path}/{spec.name}"
            limit = max(setting.memory_limit, spec.size.memory_mb * MIB) + _SPARE_MEMORY
            configuration = oci.configuration(spec, agent, cgroup, path, limit)
            (stage.BUNDLE / "config.json").write_text(json.dumps(configuration))
            if memory:
                for view in cgroup.views().values():  # runc looks for them before it makes them
                    Path(view).mkdir(parents=True, exist_ok=True)
                with _restoring():
                    program = programs.find_criu(self._criu)
                    v2 = path if self._host.cgroups.version == 2 else None
                    criu.restore(program, home, memory, v2, container.enter_restored, confine)
                return
            rootfs.tame_accounts(stage.ROOTFS)
            # Each new keyring would count against a quota of 200 that all guests share.
            runc.call(home, "run", "--no-new-keyring", *runc.start_options(home.pid_file))
            container.enter_new()
            hardware.give_boot_id(stage.BUNDLE, container.pidfd)
        confine()

    def _dump(self, container: Container, memory: Path) -> None:
        container.cgroup.wait_until_frozen()
        _require_savable(container)
        program = programs.find_criu(self._criu)
        with (
            quotas.shm_kept(container.pid, container.pidfd),
            container.steady_hardware() as shown,
            self._host.stage.empty_bundle(),
        ):
            criu.dump(program, container.home, memory, container.cgroup)
            images.seal(memory, images.Setting(shown, container.cgroup.memory_limit()))

    async def save(self, machine: Machine, target: Path, memory: bool) -> None:
        container = _ours(machine)

        def save() -> None:
            if memory:
                self._dump(container, target / MEMORY)
            container.flush()
            copy_live(container.home.disk, target / Home.DISK)

        await asyncio.get_running_loop().run_in_executor(self._host.savers, save)

    async def hibernate(self, machine: Machine, trial: MachineSpec | None) -> None:
        container = _ours(machine)
        home = container.home

        def save() -> None:
            self._dump(container, home.draft)
            container.flush()
            home.make_durable()

        await container.swept()
        try:
            await asyncio.get_running_loop().run_in_executor(self._host.savers, save)
            if trial:
                await self._rehearse(trial, home.disk, home.draft)
            await asyncio.to_thread(home.keep_draft)
        finally:
            await container.swept()
        container.hibernated = True
        await container.stop()

    async def export(self, machine: Machine, export: Export) -> bool:
        container = _ours(machine)
        # A second mount keeps what it wrote in the page cache once the first has gone.
        with loop.attached(container.home.disk) as device:
            disk = mount_again(device)
        try:
            await uncancelled(container.stop())
            with closing_fd(os.open("upper", os.O_DIRECTORY, dir_fd=disk)) as upper:
                changed: bool = await workers.run(
                    workers.LAYERS,
                    "pack_a_folder",
                    inside=upper,
                    first_id=FIRST_HOST_ID,
                    omit=export.omit,
                    stubs=export.stubs,
                    target=workers.Output(export.target),
                    max_bytes=export.max_bytes,
                )
        finally:
            await uncancelled(asyncio.to_thread(os.close, disk))  # the unmount writes it all back
        return changed

    async def release(self, layers: Collection[Path]) -> None:
        await run_on(
            self._host.starters, lambda: self._host.stage.release(layers), "unmount a layer"
        )


def _ours(machine: Machine) -> Container:
    assert isinstance(machine, Container)
    return machine


def _require_savable(container: Container) -> None:
    cgroup = container.cgroup
    held = holdings.of(cgroup.pids())
    if held.private_bytes > _MOST_SAVED * cgroup.memory_limit():
        raise WrongState(
            f"its processes share memory that would take {held.private_bytes // MIB} MiB to save"
        )
    if volumes := holdings.volumes(container.pid):
        for device in volumes.keys() & (held.devices | container.socket_devices()):
            raise WrongState(
                f"a process has a file or folder in {volumes[device].path} open, and could not be "
                "restored if that volume changed"
            )
    if UNIFIED not in cgroup.folders and holdings.any_stopped(cgroup.threads()):
        raise WrongState("a process is stopped, which would hang CRIU on a host with no cgroup v2")


@contextmanager
def _restoring() -> Iterator[None]:
    try:
        yield
    except (OSError, SetupError) as error:
        raise RestoreFailed(str(error)) from error
