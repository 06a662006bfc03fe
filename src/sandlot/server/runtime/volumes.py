"""A volume's filesystem: a sparse, journalled ext4 image that holds host ids, as disks do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandlot.server.runtime import linux, loop
from sandlot.server.runtime.descriptors import closing
from sandlot.server.runtime.disks import FIRST_HOST_ID, make_ext4

USER_ID = 1000  # in the guest, of `user` and of its group


def make(image: Path, size_mb: int) -> None:
    """An empty volume that belongs to `user`. The caller syncs the image."""
    make_ext4(image, size_mb)
    with mount(image) as root, closing(os.open(".", os.O_DIRECTORY, dir_fd=root)) as folder:
        os.rmdir("lost+found", dir_fd=folder)
        os.fchown(folder, FIRST_HOST_ID + USER_ID, FIRST_HOST_ID + USER_ID)
        linux.syncfs(folder)  # an unmount would not report a failure


@contextmanager
def mount(image: Path) -> Iterator[int]:
    """A new mount, attached nowhere, of the image's one superblock.

    The kernel has one superblock for a device: it shares a live one, and waits for one that is
    shutting down. Two devices would have two, which would corrupt the image.

    Leaving the block can take as long as entering: the last mount to go writes everything back.
    """
    with loop.attach_once(image) as device, closing(linux.fsopen("ext4")) as context:
        linux.fsconfig(context, linux.FSCONFIG_SET_STRING, "source", device)
        linux.fsconfig(context, linux.FSCONFIG_SET_STRING, "errors", "remount-ro")
        linux.fsconfig(context, linux.FSCONFIG_SET_FLAG, "noinit_itable")
        linux.fsconfig(context, linux.FSCONFIG_SET_FLAG, "discard")  # gives space back to the host
        linux.fsconfig(context, linux.FSCONFIG_CMD_CREATE)
        root = linux.fsmount(context, linux.MOUNT_ATTR_NOSUID | linux.MOUNT_ATTR_NODEV)
    with closing(root):
        yield root
