"""Real trials of kernel features, for `sandlot doctor`. Each raises SetupError with a fix."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server import netlink, programs
from sandlot.server.folder import DataFolder
from sandlot.server.layers.editor import editing
from sandlot.server.network import GUEST_ADDRESS, NAMESERVER, Screen
from sandlot.server.runtime import linux, loop
from sandlot.server.runtime.cgroups import CgroupParent, remove_if_empty
from sandlot.server.runtime.container.network import WIRING
from sandlot.server.runtime.disks import Disks
from sandlot.server.runtime.uplink import Diversion

SCREEN = Screen(("127.0.0.0/8",), True, (NAMESERVER,))


def cgroups(beneath: str | None) -> str:
    parent = CgroupParent(f"sandlot-doctor-{os.getpid()}", beneath)
    try:
        for folder in parent.folders():
            Path(folder).mkdir()
    except OSError as error:
        raise SetupError(
            f"cannot make {error.filename}: {error.strerror}",
            "Mount /sys/fs/cgroup writable, or set cgroup_parent to a group that is.",
        ) from error
    finally:
        remove_if_empty({folder for folder in parent.folders() if Path(folder).exists()})
    return f"v{parent.version}"


def user_namespaces() -> str:
    programs.run(
        "unshare", "--user", "true", hint="Run: sudo sysctl user.max_user_namespaces=65536"
    )
    return "made one"


def network() -> str:
    def attempt(folder: str) -> None:
        linux.unshare(linux.CLONE_NEWNET)  # of this thread alone, which then ends
        netlink.route_all_by_loopback(GUEST_ADDRESS)
        uplink = Diversion(WIRING, Path(folder, "rules"))
        try:
            uplink.apply(SCREEN)
        finally:
            uplink.close()

    try:
        with ThreadPoolExecutor(1) as thread, tempfile.TemporaryDirectory() as folder:
            thread.submit(attempt, folder).result()
    except OSError as error:
        modules = "nft_{ct,redir,chain_nat,reject_ipv4,limit,log} nfnetlink_log"
        raise SetupError(str(error), f"Run: sudo modprobe -a {modules}") from error
    return "loaded a sandbox's rules"


def ext4(folder: DataFolder) -> str:
    disk = folder.scratch / "disk"
    Disks(folder).create(disk, 64)
    return _mount(disk, "ext4")


def erofs(image: Path) -> str:
    """Leaves an empty layer at `image`."""
    with editing((), image):
        pass
    return _mount(image, "erofs")


def _mount(image: Path, kind: str) -> str:
    target = image.with_name(f"{kind}-mount")
    target.mkdir()
    hint = f"Run: sudo modprobe {kind}. Ubuntu may keep it in linux-modules-extra-$(uname -r)."
    try:
        with loop.attach(image) as device:
            programs.run("unshare", "--mount", "mount", "-r", "-t", kind, device, target, hint=hint)
    except OSError as error:
        raise SetupError(
            f"cannot attach a loop device: {error}",
            "Run: sudo modprobe loop. If that is not it, put --data-dir on ext4, XFS or Btrfs.",
        ) from error
    return "mounted an image"
