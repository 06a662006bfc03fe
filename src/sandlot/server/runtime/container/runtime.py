"""Starting containers, and finding those that an earlier server left."""

import asyncio
import hashlib
import json
import os
import select
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.errors import Unavailable
from sandlot.server.folder import DataFolder
from sandlot.server.runtime import Machine, MachineSpec
from sandlot.server.runtime.cgroups import CgroupParent, remove_if_empty
from sandlot.server.runtime.container import hardware, oci, quotas, stage
from sandlot.server.runtime.container.machine import Container, Host
from sandlot.server.runtime.container.surveyor import Surveyor
from sandlot.server.runtime.descriptors import closing, read
from sandlot.server.runtime.disks import Disks

_RUNC_SECONDS = 120
# RLIMIT_NPROC holds each guest user to max_processes. The cgroup allows this many more, so that
# root can still run a command after another user's fork bomb.
_SPARE_PROCESSES = 32


class ContainerRuntime:
    def __init__(self, folder: DataFolder, cgroup_parent: str | None) -> None:
        server = hashlib.sha256(bytes(folder.root)).hexdigest()[:8]
        self._folder = folder.sandboxes
        self._disks = Disks(folder)
        self._cgroups = CgroupParent(f"sandlot-{server}", cgroup_parent)
        self._parent_limited = False
        cpus = hardware.CpuSpread()
        # runc spends part of its time waiting on the kernel, so more run than there are CPUs.
        self._starters = ThreadPoolExecutor(2 * len(cpus), thread_name_prefix="start")
        try:
            self._stage = self._starters.submit(stage.Stage).result()
        except OSError as error:
            raise SetupError(
                f"cannot set up namespaces: {error}", "`sandlot doctor` says what is missing."
            ) from error
        self._host = Host(
            boot_id=read("/proc/sys/kernel/random/boot_id").strip(),
            net_namespace=os.open("/proc/self/ns/net", os.O_RDONLY),
            cpus=cpus,
            cgroup_parents=self._cgroups.folders(),
            surveyor=Surveyor(self._stage),
        )

    def close(self) -> None:
        """Running containers are left as they are."""
        self._starters.shutdown()
        self._host.surveyor.threads.shutdown()
        self._stage.close()
        os.close(self._host.net_namespace)
        remove_if_empty(self._host.cgroup_parents)

    @property
    def cpus(self) -> int:
        return len(self._host.cpus)

    async def start(self, spec: MachineSpec) -> Machine:
        container = Container(self._host, self._folder / spec.name, self._cgroups.child(spec.name))
        container.place(spec.size)
        try:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._starters, self._launch, container, spec)
        except Exception as error:
            await container.destroy()
            if isinstance(error, OSError | SetupError):
                raise Unavailable(f"the host could not start a sandbox: {error}") from error
            raise
        return container

    def _launch(self, container: Container, spec: MachineSpec) -> None:
        cgroup = container.cgroup
        container.record()
        self._disks.create(container.disk, spec.disk_mb)
        with self._stage.bundle(spec.layers, spec.agent, container.disk) as agent:
            hardware.lay_out(stage.BUNDLE, cgroup.views())
            path = f"{self._cgroups.oci_path}/{spec.name}"
            configuration = oci.configuration(spec, stage.BUNDLE, agent, cgroup, path)
            (stage.BUNDLE / "config.json").write_text(json.dumps(configuration))
            _run_runc(container)
        container.find_process()
        if not self._parent_limited:  # runc has made the parent by now
            self._cgroups.keep_room_for_host()
            self._parent_limited = True
        cgroup.limit_processes(spec.max_processes + _SPARE_PROCESSES)
        container.apply_first_size(spec.size)
        quotas.apply(container.pid, container.pidfd)

    async def recover(self) -> list[Machine]:
        await asyncio.to_thread(self._outwait_runc)
        return [Container.recover(self._host, folder) for folder in self._folder.iterdir()]

    def _outwait_runc(self) -> None:
        """A runc that outlived its server would go on making things after the sweep."""
        ours = bytes(stage.RUNC) + b"\0--root\0" + bytes(self._folder) + b"/"
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError), closing(os.pidfd_open(int(command_line.parts[2]))) as pidfd:
                if command_line.read_bytes().startswith(ours) and not _exits(pidfd, 10):
                    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                    _exits(pidfd, 10)


def _exits(pidfd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _run_runc(container: Container) -> None:
    log = stage.BUNDLE / "runc.log"
    command: list[str | Path] = [
        *(stage.RUNC, "--root", container.folder / "runc", "--log", log, "--log-format", "json"),
        # Each new keyring would count against a quota of 200 that all guests share.
        *("run", "--detach", "--no-new-keyring", "--bundle", stage.BUNDLE),
        *("--pid-file", container.pid_file, container.name),
    ]
    # The agent inherits these descriptors. The environment is empty so that runc does not act on
    # the NOTIFY_SOCKET or LISTEN_FDS that systemd gave the server.
    null = subprocess.DEVNULL
    with (
        subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, env={}, start_new_session=True
        ) as runc,
        closing(os.pidfd_open(runc.pid)) as pidfd,
    ):
        if not _exits(pidfd, _RUNC_SECONDS):  # Popen.wait with a timeout polls, which adds delay
            runc.kill()
    if runc.returncode != 0:
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        reason = json.loads(lines[-1])["msg"] if lines else f"status {runc.returncode}"
        raise OSError(f"runc failed: {reason}")
