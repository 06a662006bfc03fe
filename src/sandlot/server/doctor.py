"""Tries each host feature that the server needs."""

import asyncio
import os
import platform
import re
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.agent import binary
from sandlot.server.errors import SandlotError
from sandlot.server.folder import DataFolder
from sandlot.server.isolation import Isolation
from sandlot.server.model import MIB, Size
from sandlot.server.runtime import MachineSpec, nftables, probes
from sandlot.server.sandboxes import self_test
from sandlot.server.sandboxes.machines import greet, open_runtime
from sandlot.server.settings import MIN_MEMORY_MB, Settings

_OLDEST_KERNEL = (5, 19)  # the first whose overlayfs takes idmapped layers
_MACHINES = ("x86_64", "aarch64")
_ENOUGH_INOTIFY_INSTANCES = 1024


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "fail"]
    subject: str
    detail: str
    fix: str = ""


def require_basics() -> None:
    """The checks that cost nothing, for every start of the server."""
    for check in (_root, _kernel, _programs, nftables.require):
        check()


def examine(settings: Settings) -> Iterator[Finding]:
    """Works in a folder of its own, so it is safe beside a running server."""
    basics = [_try("root", _root), _try("kernel", _kernel), _try("programs", _programs)]
    yield from basics
    if any(finding.verdict == "fail" for finding in basics):
        return
    with _workshop(settings) as (folder, agent, layer):
        features = {
            "agent": lambda: _agent(agent),
            "cgroups": lambda: probes.cgroups(settings.cgroup_parent),
            "user namespaces": probes.user_namespaces,
            "nftables": probes.network,
            "loop devices and ext4": lambda: probes.ext4(folder),
            "erofs": lambda: probes.erofs(layer),
        }
        healthy = True
        for subject, check in features.items():
            yield (finding := _try(subject, check))
            healthy &= finding.verdict == "ok"
        if healthy:
            spec = _spec(settings, agent, layer)
            yield (
                finding := _try("sandbox", lambda: asyncio.run(_sandbox(settings, folder, spec)))
            )
            if finding.verdict == "ok":
                yield _criu(settings, folder, spec)
                yield _microvm(settings, folder, spec)
    yield from _headroom(settings, _near(settings))


def criu(settings: Settings) -> Finding:
    """That one check, for the script that installs it."""
    with _workshop(settings) as (folder, agent, layer):
        _agent(agent)
        probes.erofs(layer)
        return _criu(settings, folder, _spec(settings, agent, layer))


def _near(settings: Settings) -> Path:
    return next(path for path in (settings.data_dir, *settings.data_dir.parents) if path.is_dir())


@contextmanager
def _workshop(settings: Settings) -> Iterator[tuple[DataFolder, Path, Path]]:
    """A data folder, with places for an agent and a layer."""
    os.umask(0o022)
    # On the data folder's own filesystem, since not every kind can back a loop device.
    with tempfile.TemporaryDirectory(prefix="sandlot-doctor-", dir=_near(settings)) as work:
        folder = DataFolder(Path(work))
        with folder.lock():
            yield folder, folder.scratch / "agent", folder.scratch / "layer"


def _try(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", subject, check())
    except SetupError as error:
        return Finding("fail", subject, str(error), error.hint)


def _root() -> str:
    if os.geteuid() != 0:
        raise SetupError("the server must run as root", "Run the same command with sudo.")
    return "yes"


def _kernel() -> str:
    release, machine = platform.release(), platform.machine()
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        raise SetupError(f"Linux {release} is too old", "Upgrade to Linux 5.19 or later.")
    if machine not in _MACHINES:
        raise SetupError(f"{machine} is not supported", f"Use {' or '.join(_MACHINES)}.")
    return f"Linux {release}"


def _programs() -> str:
    needed = [name for name in programs.wanted() if name not in programs.OPTIONAL]
    if missing := [name for name in needed if not programs.installed(name)]:
        packages = " ".join(dict.fromkeys(programs.PACKAGES[name] for name in missing))
        raise SetupError(
            f"not installed: {', '.join(missing)}", f"Run: sudo apt-get install {packages}"
        )
    return ", ".join(needed)


def _agent(agent: Path) -> str:
    if programs.PREBUILT_AGENT.exists():
        shutil.copyfile(programs.PREBUILT_AGENT, agent)
        return "prebuilt"
    binary.compile_to(agent)
    return "compiled"


def _spec(settings: Settings, agent: Path, layer: Path) -> MachineSpec:
    size = Size(1, MIN_MEMORY_MB)
    return MachineSpec("doctor", (layer,), agent, size, 64, settings.max_processes, probes.SCREEN)


def _criu(settings: Settings, folder: DataFolder, spec: MachineSpec) -> Finding:
    try:
        with closing(open_runtime(folder, settings)) as runtime:
            asyncio.run(self_test.prove(runtime, spec))
    except (SetupError, SandlotError) as error:
        cost = "Until then, paused sandboxes stay in memory, and snapshots hold files alone."
        return Finding("warn", "criu", str(error), f"{self_test.FIX} {cost}")
    return Finding("ok", "criu", "saved a sandbox's memory and restored it")


def _microvm(settings: Settings, folder: DataFolder, spec: MachineSpec) -> Finding:
    """Fetching a kernel takes a while, so it does that only if every sandbox will need one."""

    async def boot() -> None:
        machine = await runtime.start(spec)
        try:
            await greet(machine)
        finally:
            await machine.destroy()

    required = settings.isolation is Isolation.MICROVM
    spec = replace(spec, size=Size(1, 256), isolation=Isolation.MICROVM)
    prepared = DataFolder(settings.data_dir).kernel
    try:
        with closing(open_runtime(folder, settings)) as runtime:
            runtime.require(Isolation.MICROVM)
            if prepared.exists():
                shutil.copytree(prepared, folder.kernel)
            elif not required:
                return Finding("ok", "microvm", "has the programs; none has been asked for yet")
            asyncio.run(boot())
    except (SetupError, SandlotError) as error:
        fix = error.hint if isinstance(error, SetupError) else ""
        if not (required or prepared.exists()):
            return Finding("ok", "microvm", f"not in use, and not yet possible: {error}")
        return Finding("fail" if required else "warn", "microvm", str(error), fix)
    if settings.vm_emulation:
        return Finding("warn", "microvm", "booted one, under emulation", "That is for tests alone.")
    return Finding("ok", "microvm", "booted one with KVM")


async def _sandbox(settings: Settings, folder: DataFolder, spec: MachineSpec) -> str:
    try:
        with closing(open_runtime(folder, settings)) as runtime:
            machine = await runtime.start(spec)
            try:
                await greet(machine)
            finally:
                await machine.destroy()
    except SandlotError as error:
        raise SetupError(
            str(error),
            "Check that `modprobe overlay` works and that runc is 1.1 or later. Inside a "
            "container, the server needs --privileged.",
        ) from error
    return "started one with runc, reached its agent and removed it"


def _headroom(settings: Settings, near: Path) -> Iterator[Finding]:
    def judge(subject: str, value: int, enough: int, unit: str, fix: str) -> Finding:
        if value >= enough:
            return Finding("ok", subject, f"{value} {unit}")
        return Finding("warn", subject, f"only {value} {unit}", fix)

    yield judge(
        "disk",
        shutil.disk_usage(near).free // MIB,
        2 * settings.min_free_disk_mb,
        f"MiB free in {near}",
        f"Creates are refused below {settings.min_free_disk_mb} MiB. Free some, or move the data.",
    )
    yield judge(
        "open files",
        resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        4 * settings.max_sandboxes,
        "allowed",
        "Each sandbox and each call needs some. Raise the hard limit (ulimit -Hn, or LimitNOFILE).",
    )
    yield judge(
        "inotify",
        int(Path("/proc/sys/user/max_inotify_instances").read_text()),
        _ENOUGH_INOTIFY_INSTANCES,
        "instances for all sandboxes",
        f"Run: sudo sysctl fs.inotify.max_user_instances={_ENOUGH_INOTIFY_INSTANCES}",
    )
