"""The mount namespace in which root filesystems are put together.

The host's own mount table is never touched. Layers are mounted in the stage, a namespace that
only the server holds, and each start works in a short-lived copy of it. So a crash leaks no mount,
and runc does not slow down as sandboxes accumulate.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandlot.server import programs
from sandlot.server.runtime import MachineSpec, MountSpec, linux, loop, volumes
from sandlot.server.runtime.descriptors import closing, opened, write
from sandlot.server.runtime.disks import FIRST_HOST_ID, ID_COUNT

# An empty folder on the host. Unlike the data folder, the guest's root may always pass through it.
_STAGE = Path("/run/sandlot/stage")
BUNDLE = _STAGE / "bundle"
ROOTFS = BUNDLE / "rootfs"
RUNC = _STAGE / "runc"

_MOUNTED_LAYERS = 32  # runc reads every mount at every start
# Without redirect_dir, renaming a template's folder gives EXDEV. Without index and nfs_export, hard
# links break on copy-up and inotify watches cannot be checkpointed.
_FOR_SANDBOX = "index=on,nfs_export=on,redirect_dir=on"
# As in Docker, so that the upper folder is a plain difference. Nothing in it need outlast a crash.
_FOR_LAYER = "index=off,nfs_export=off,redirect_dir=off,volatile"


class Stage:
    """Its methods move the calling thread between namespaces, so use threads of their own."""

    def __init__(self) -> None:
        self._preparing = threading.Lock()
        self._mounted: dict[Path, Path] = {}  # layers, the least recently used first
        self._vacant: list[Path] = []
        with ExitStack() as held:
            self._host = held.enter_context(opened("/proc/self/ns/mnt"))
            self._guest_ids = held.enter_context(closing(_guest_user_namespace()))
            _STAGE.mkdir(parents=True, exist_ok=True)
            with self._inside(self._host):
                linux.unshare(linux.CLONE_NEWNS)
                linux.mount(None, Path("/"), None, linux.MS_REC | linux.MS_SLAVE)
                # CRIU keeps what it has learnt of the kernel in /run, but only on a tmpfs.
                if not Path("/run").is_mount():
                    linux.mount("tmpfs", Path("/run"), "tmpfs", options="mode=755")
                    _STAGE.mkdir(parents=True)
                linux.mount("tmpfs", _STAGE, "tmpfs", options="mode=755")
                BUNDLE.mkdir()
                # Given a read-only binary, runc does not make itself one at every start.
                RUNC.touch()
                _bind(Path(programs.find("runc")), RUNC, linux.MOUNT_ATTR_RDONLY)
                self._stage = held.enter_context(opened("/proc/thread-self/ns/mnt"))
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    @contextmanager
    def _inside(self, namespace: int) -> Iterator[None]:
        linux.unshare(linux.CLONE_FS)
        linux.setns(namespace, linux.CLONE_NEWNS)
        try:
            yield
        finally:
            linux.setns(self._host, linux.CLONE_NEWNS)

    @contextmanager
    def empty_bundle(self) -> Iterator[None]:
        """Within the block this thread sees a BUNDLE of its own."""
        with self._inside(self._stage):
            _own_bundle()
            yield

    @contextmanager
    def bundle(self, spec: MachineSpec, disk: Path) -> Iterator[Path]:
        """As `empty_bundle`, with ROOTFS and each `volume` mounted. Yields the agent."""
        with self._inside(self._stage):
            with self._preparing:
                lowers, staged_agent = self._lowers(spec.layers), self._agent(spec.agent)
                _own_bundle()
            own = BUNDLE / "disk"
            own.mkdir()
            with loop.attach_alone(disk) as device:
                # With `discard`, what the guest deletes is given back to the host.
                linux.mount(device, own, "ext4", options="noinit_itable,discard,errors=remount-ro")
            options = f"lowerdir={lowers},upperdir={own}/upper,workdir={own}/work,metacopy=off,"
            options += _FOR_LAYER if spec.for_layer else _FOR_SANDBOX
            linux.mount("overlay", ROOTFS, "overlay", linux.MS_NODEV, options)
            mount_volumes(spec.volumes)
            yield staged_agent

    def template(self, layers: tuple[Path, ...]) -> int:
        """The root, read-only, of a sandbox that has changed nothing. The caller closes it."""
        with self._inside(self._stage), self._preparing:
            # This stands for the empty upper folder, from which a root has its mode and owner.
            blank, view = _STAGE / "blank", _STAGE / "view"
            blank.mkdir(exist_ok=True)
            view.mkdir(exist_ok=True)
            os.chown(blank, FIRST_HOST_ID, FIRST_HOST_ID)
            options = f"lowerdir={blank}:{self._lowers(layers)},redirect_dir=follow,metacopy=off"
            linux.mount("overlay", view, "overlay", linux.MS_RDONLY | linux.MS_NODEV, options)
            try:
                return os.open(view, os.O_PATH)
            finally:
                linux.umount2(view, linux.MNT_DETACH)

    def release(self, images: Collection[Path]) -> None:
        with self._inside(self._stage), self._preparing:
            for image in self._mounted.keys() & images:
                self._unmount(image)

    def _unmount(self, image: Path) -> None:
        """Overlays have mounts of their own. Removing the folder would unmount bundles' too."""
        target = self._mounted.pop(image)
        linux.umount2(target, linux.MNT_DETACH)
        self._vacant.append(target)

    def _lowers(self, images: Sequence[Path]) -> str:
        """Highest first. The overlay refuses a layer twice, and the lower one would be hidden."""
        targets = [self._layer(image) for image in dict.fromkeys(reversed(images))]
        for image in list(self._mounted)[: -max(_MOUNTED_LAYERS, len(targets))]:
            self._unmount(image)
        return ":".join(map(str, targets))

    def _layer(self, image: Path) -> Path:
        if not (target := self._mounted.pop(image, None)):
            target = self._vacant[-1] if self._vacant else _STAGE / f"layer-{len(self._mounted)}"
            target.mkdir(exist_ok=True)
            with loop.attach_shared(image) as device, closing(linux.fsopen("erofs")) as context:
                linux.fsconfig(context, linux.FSCONFIG_SET_STRING, "source", device)
                linux.fsconfig(context, linux.FSCONFIG_SET_FLAG, "ro")
                linux.fsconfig(context, linux.FSCONFIG_CMD_CREATE)
                tree = linux.fsmount(context, linux.MOUNT_ATTR_RDONLY)
            with closing(tree):
                linux.mount_setattr(tree, linux.MOUNT_ATTR_IDMAP, self._guest_ids)
                linux.move_mount(tree, target)
            del self._vacant[-1:]
        self._mounted[image] = target
        return target

    def _agent(self, binary: Path) -> Path:
        """A copy, since a bind mount shows the guest the path of its source."""
        target = _STAGE / f"agent-{binary.name[:16]}"
        if not target.exists():
            draft = shutil.copyfile(binary, _STAGE / "draft")
            draft.chmod(0o755)
            draft.rename(target)
        return target


def volume(number: int) -> Path:
    return BUNDLE / f"volume-{number}"


def mount_volumes(wanted: Sequence[MountSpec]) -> None:
    """In the calling thread's BUNDLE."""
    for number, each in enumerate(wanted):
        volume(number).mkdir()
        with volumes.mount(each.image) as tree:
            if each.read_only:  # a flag that a user namespace inherits is locked
                linux.mount_setattr(tree, linux.MOUNT_ATTR_RDONLY)
            linux.move_mount(tree, volume(number))


def _own_bundle() -> None:
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("tmpfs", BUNDLE, "tmpfs", options="mode=755")
    ROOTFS.mkdir()


def _bind(source: Path, target: Path, attributes: int) -> None:
    with closing(linux.open_tree(source, linux.OPEN_TREE_CLONE)) as tree:
        linux.mount_setattr(tree, attributes)
        linux.move_mount(tree, target)


def _guest_user_namespace() -> int:
    """A namespace with the guests' id mapping. Only a process without threads can make one."""
    command = [programs.find("unshare"), "--user", "/bin/sh", "-c", "echo; read done"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as holder:
        assert holder.stdout is not None
        if complaint := holder.stdout.readline().strip():
            raise OSError(f"cannot make a user namespace: {complaint.decode(errors='replace')}")
        for name in ("uid_map", "gid_map"):
            write(f"/proc/{holder.pid}/{name}", f"0 {FIRST_HOST_ID} {ID_COUNT}")
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
