"""The OCI configuration that runc is given."""

import resource
from pathlib import Path
from typing import Any

from sandlot.server.runtime import MachineSpec, seccomp, stage
from sandlot.server.runtime.cgroups import Cgroup
from sandlot.server.runtime.container import criu, hardware
from sandlot.server.runtime.disks import FIRST_HOST_ID, ID_COUNT

HOSTNAME = "e2b.local"
SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0"}
_AGENT = "/dev/sandlot-agent"  # on a tmpfs, so that no mount point lands on the sandbox's disk
_MAX_OPEN_FILES = 65536
# What guests use of these is also counted against the host's root.
_SHARED_WITH_HOST = {"SIGPENDING": 256, "MSGQUEUE": 100 << 10}

# Docker's default set, less NET_RAW and MKNOD.
_CAPABILITIES = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
    "CAP_WAKE_ALARM",  # for the agent alone, which main.c explains; it allows nothing in here
]
_NAMESPACES = ("user", "pid", "mount", "network", "ipc", "uts", "cgroup")
# These describe the host or other sandboxes, and any user can read them. Files that only the
# host's root can open, such as kcore, need no mask.
_MASKED = ("cmdline", "diskstats", "fs", "interrupts", "keys", "key-users", "partitions", "swaps")


def _mount(kind: str, target: str, *options: str) -> dict[str, Any]:
    return {"type": kind, "source": kind, "destination": target, "options": ["nosuid", *options]}


def _bind(source: Path | str, target: str, *options: str) -> dict[str, Any]:
    return _mount("bind", target, "bind", "nodev", *options) | {"source": str(source)}


def configuration(
    spec: MachineSpec, agent: Path, cgroup: Cgroup, cgroups_path: str, memory_limit: int
) -> dict[str, Any]:
    """`memory_limit` binds runc and CRIU. The guest's limits are set before its code runs."""
    ids = [{"containerID": 0, "hostID": FIRST_HOST_ID, "size": ID_COUNT}]
    open_files = min(_MAX_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    rlimits = {"NOFILE": open_files, "NPROC": spec.max_processes, "CORE": 0, **_SHARED_WITH_HOST}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(stage.ROOTFS)},
        "annotations": {"org.criu.config": str(criu.CONFIG)},
        "hostname": HOSTNAME,
        "process": {
            "args": [_AGENT],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), _CAPABILITIES),
            "rlimits": [
                {"type": f"RLIMIT_{name}", "soft": value, "hard": value}
                for name, value in rlimits.items()
            ],
            "noNewPrivileges": False,  # sudo is setuid
        },
        "mounts": [
            _mount("proc", "/proc", "nodev", "noexec"),
            _mount("tmpfs", "/dev", "mode=755", "size=1m", "nr_inodes=1k"),
            _mount(
                "devpts", "/dev/pts", "noexec", "ptmxmode=0666", "mode=0620", "gid=5", "max=256"
            ),
            _mount("tmpfs", "/dev/shm", "nodev", "mode=1777"),
            _bind(agent, _AGENT, "ro"),
            # Not read-only, since the server rewrites them. The guest cannot: it has no id for
            # their owner.
            *(_bind(stage.BUNDLE / path, f"/{path}", "noexec") for path in hardware.MOUNTS),
            *(
                _bind(folder, str(Path("/sys/fs/cgroup", view)), "ro", "noexec")
                for view, folder in cgroup.views().items()
            ),
            *(
                _bind(stage.volume(number), volume.path, "ro" if volume.read_only else "rw")
                for number, volume in enumerate(spec.volumes)
            ),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in _NAMESPACES],
            "uidMappings": ids,
            "gidMappings": ids,
            "cgroupsPath": cgroups_path,
            "resources": {
                "devices": [{"allow": False, "access": "rwm"}],
                "memory": {"limit": memory_limit},
            },
            "sysctl": SYSCTLS,
            "maskedPaths": [f"/proc/{name}" for name in _MASKED],
            "readonlyPaths": ["/proc/sys"],
            "seccomp": seccomp.PROFILE,
        },
    }
