"""A sandbox's own disk: a sparse, journalled ext4 image that holds the overlay's upper folder."""

import errno
import os
import tempfile
import threading
from pathlib import Path

from sandlot.server import programs
from sandlot.server.folder import DataFolder, publish
from sandlot.server.model import MIB
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import closing, opened
from sandlot.server.runtime.loop import BLOCK_SIZE

# Guest ids 0 to ID_COUNT - 1 are these on the host, above the ranges that useradd and systemd hand
# out. Disks store host ids, so the range is part of their format.
FIRST_HOST_ID = 0x7000_0000
ID_COUNT = 1 << 24


class Disks:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._formatting = threading.Lock()

    def create(self, path: Path, size_mb: int, root_id: int = FIRST_HOST_ID) -> None:
        """`root_id` is the guest's root, as the kernel that mounts the disk knows it."""
        blank = self._folder.cache / f"{'' if root_id else 'vm-'}disk-{size_mb}.ext4"
        with self._formatting:
            if not blank.exists():
                self._format(blank, size_mb, root_id)
        copy_sparse(blank, path)

    def _format(self, blank: Path, size_mb: int, root_id: int) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder.scratch) as work:
            content, image = Path(work, "content"), Path(work, "image")
            (content / "work").mkdir(parents=True)
            (content / "upper").mkdir()
            (content / "upper").chmod(0o755)
            os.chown(content / "upper", root_id, root_id)
            make_ext4(image, size_mb, content)
            publish(image, blank)


def make_ext4(image: Path, size_mb: int, content: Path | None = None) -> None:
    with image.open("wb") as file:
        file.truncate(size_mb * MIB)
    # Metadata is kept small and in one place: every new sandbox copies and syncs it.
    programs.run(
        "mkfs.ext4",
        *("-q", "-T", "default", "-b", str(BLOCK_SIZE), "-I", "256", "-m", "0"),
        *("-O", "sparse_super2,^resize_inode", "-G", "4096"),
        *("-E", "num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1"),
        *("-J", f"size={max(4, min(32, size_mb // 64))}"),
        *(("-d", content) if content else ()),
        image,
    )


def mount_again(device: str) -> int:
    """A read-only mount, attached nowhere, of the filesystem that is mounted from this device."""
    with closing(linux.fsopen("ext4")) as context:
        linux.fsconfig(context, linux.FSCONFIG_SET_STRING, "source", device)
        linux.fsconfig(context, linux.FSCONFIG_CMD_CREATE)
        return linux.fsmount(context, linux.MOUNT_ATTR_RDONLY)


def sync(root: int) -> None:
    """Takes any descriptor of a folder, even one that is only a path."""
    with closing(os.open(".", os.O_DIRECTORY, dir_fd=root)) as folder:
        linux.syncfs(folder)


def copy_live(disk: Path, target: Path) -> None:
    """Its machine writes past the cache, which may hold what an earlier copy read."""
    with opened(disk) as image:
        os.posix_fadvise(image, 0, 0, os.POSIX_FADV_DONTNEED)
    copy_sparse(disk, target)


def copy_sparse(source: Path, target: Path) -> None:
    with opened(source) as reader, opened(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as writer:
        os.ftruncate(writer, os.fstat(reader).st_size)
        offset = 0
        while True:
            try:
                offset = os.lseek(reader, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = os.lseek(reader, offset, os.SEEK_HOLE)
            while offset < end:
                offset += os.copy_file_range(reader, writer, end - offset, offset, offset)
