"""QEMU's confinement: a container whose root has the host's programs, read-only, and no more.

The calling thread must be in the stage, with a BUNDLE of its own.
"""

import json
import os
import resource
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sandlot.server.model import MIB
from sandlot.server.runtime import MachineSpec, seccomp, stage
from sandlot.server.runtime.disks import FIRST_HOST_ID, ID_COUNT
from sandlot.server.runtime.microvm import qemu

KVM = Path("/dev/kvm")
SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")
_THREADS = 256  # beside one for each CPU: QEMU's pools, for disks and for volumes
_MAX_OPEN_FILES = 65536
# So that it can keep a volume's owners and modes. They hold in its user namespace alone.
_FOR_VOLUMES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID"]


def inside(path: str) -> Path:
    return stage.ROOTFS / path[1:]


def memory_limit(hardware: qemu.Hardware) -> int:
    """The guest's memory, the host's tables for it, and QEMU's own."""
    own = 128 + (2 * qemu.TRANSLATION_MB if hardware.emulated else 0)
    return (hardware.size.memory_mb * 65 // 64 + own) * MIB


def _mount(kind: str, source: Path | str, target: str, *options: str) -> dict[str, Any]:
    options = ("nosuid", *options)
    return {"type": kind, "source": str(source), "destination": target, "options": options}


def _system() -> list[dict[str, Any]]:
    mounts = []
    for path in (each for each in map(Path, SYSTEM) if each.exists()):
        (target := inside(str(path))).parent.mkdir(exist_ok=True)
        if path.is_symlink():
            target.symlink_to(path.resolve())
        else:
            target.mkdir() if path.is_dir() else target.touch()
            mounts.append(_mount("bind", path, str(path), "rbind", "ro", "nodev"))
    return mounts


def _volumes(spec: MachineSpec) -> list[dict[str, Any]]:
    stage.mount_volumes(spec.volumes)
    mounts = []
    for number, volume in enumerate(spec.volumes):
        inside(target := f"{qemu.VOLUMES}/{number}").mkdir(parents=True)
        access = "ro" if volume.read_only else "rw"
        mounts.append(_mount("bind", stage.volume(number), target, "bind", "nodev", access))
    return mounts


def _kvm() -> tuple[dict[str, Any], dict[str, Any]]:
    """A node of its own, since it is not in the group that may open the host's."""
    node, device = stage.BUNDLE / "kvm", KVM.stat().st_rdev
    os.mknod(node, stat.S_IFCHR | 0o600, device)
    os.chown(node, FIRST_HOST_ID, FIRST_HOST_ID)
    numbers = {"type": "c", "major": os.major(device), "minor": os.minor(device)}
    return _mount("bind", node, str(KVM), "bind"), {"allow": True, "access": "rw", **numbers}


def add_kernel(image: Path) -> None:
    shutil.copyfile(image, inside(qemu.KERNEL))


def configure(
    spec: MachineSpec, hardware: qemu.Hardware, command: Sequence[str], cgroups_path: str
) -> None:
    for name in ("/proc", "/dev"):
        inside(name).mkdir()
    mounts = [
        _mount("proc", "proc", "/proc", "nodev", "noexec", "subset=pid"),
        _mount("tmpfs", "tmpfs", "/dev", "mode=755", "size=64k", "nr_inodes=64"),
        *_system(),
        *_volumes(spec),
    ]
    devices = [{"allow": False, "access": "rwm"}]
    if not hardware.emulated:
        mount, rule = _kvm()
        mounts.append(mount)
        devices.append(rule)
    ids = [{"containerID": 0, "hostID": FIRST_HOST_ID, "size": ID_COUNT}]
    # It is given its disk open for writing, and must not be able to make that larger.
    largest = max([spec.disk_mb * MIB, *(each.image.stat().st_size for each in spec.volumes)])
    open_files = min(_MAX_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    rlimits = {"NOFILE": open_files, "FSIZE": largest, "CORE": 0, "SIGPENDING": 256, "MSGQUEUE": 0}
    capabilities = _FOR_VOLUMES if spec.volumes else []
    configuration = {
        "ociVersion": "1.0.2",
        "root": {"path": str(stage.ROOTFS), "readonly": True},
        "process": {
            "args": command,
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "rlimits": [
                {"type": f"RLIMIT_{name}", "soft": value, "hard": value}
                for name, value in rlimits.items()
            ],
            "noNewPrivileges": True,
        },
        "mounts": mounts,
        "linux": {
            # Its net namespace is the calling thread's, over which it has no power.
            "namespaces": [{"type": x} for x in ("user", "pid", "mount", "ipc", "uts", "cgroup")],
            "uidMappings": ids,
            "gidMappings": ids,
            "cgroupsPath": cgroups_path,
            "resources": {
                "devices": devices,
                "memory": {"limit": memory_limit(hardware)},
                "pids": {"limit": hardware.size.cpus + _THREADS},
            },
            "seccomp": seccomp.PROFILE,
        },
    }
    (stage.BUNDLE / "config.json").write_text(json.dumps(configuration))
