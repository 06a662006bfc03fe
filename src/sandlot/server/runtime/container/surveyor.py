"""Opens what `diff` compares, and keeps its answer within bounds."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from sandlot.server.model import FileChange
from sandlot.server.runtime import Changes, disks, loop
from sandlot.server.runtime.container import diff
from sandlot.server.runtime.container.tree import Folder
from sandlot.server.runtime.descriptors import closing
from sandlot.server.runtime.stage import Stage

_THREADS = 4
_REMEMBERED = 16  # templates


class Surveyor:
    def __init__(self, stage: Stage) -> None:
        # Its own, since the stage moves them between namespaces, and a survey can take seconds.
        self.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="survey")
        self._stage = stage
        self._hard_links: dict[tuple[Path, ...], dict[str, set[str]]] = {}
        self._scanning = threading.Lock()

    def changes(
        self, root: int, disk: Path, layers: tuple[Path, ...], path: str
    ) -> list[FileChange]:
        """Call it on one of `threads`."""
        with (
            closing(self._stage.template(layers)) as template,
            _mounted_again(disk) as own,
            closing(os.open("upper", os.O_PATH, dir_fd=own)) as upper,
        ):
            linked = self._linked(layers, template) if _has_copied_a_hard_link(own) else {}
            found = Changes(path)
            for change in diff.changes(root, template, upper, linked, path):
                found.add(change)
            return found

    def _linked(self, layers: tuple[Path, ...], template: int) -> dict[str, set[str]]:
        with self._scanning:
            if layers not in self._hard_links:
                if len(self._hard_links) >= _REMEMBERED:
                    self._hard_links.clear()
                self._hard_links[layers] = diff.hard_links(template)
            return self._hard_links[layers]


@contextmanager
def _mounted_again(disk: Path) -> Iterator[int]:
    """The very filesystem that the container is using."""
    with loop.attached(disk) as device:
        mount = disks.mount_again(device)
    with closing(mount):
        yield mount


def _has_copied_a_hard_link(disk: int) -> bool:
    """Whether a file that was copied up may have a name that the upper folder lacks.

    The overlay's index has a link to each copy. "U-1" says that the guest sees one name fewer than
    the copy has, so that every name is accounted for.
    """
    with Folder.at(disk, "work/index") as index:
        for name in index.names():
            path = f"/proc/self/fd/{disk}/work/index/{name}"
            with suppress(OSError):  # a folder, or a file that has no names left
                if os.getxattr(path, "trusted.overlay.nlink", follow_symlinks=False) != b"U-1":
                    return True
    return False
