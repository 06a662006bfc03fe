"""Keeps a peer that has no limits of its own from harming the host."""

import os
from contextlib import contextmanager
from pathlib import Path

from sandlot.server.runtime.cgroups import CgroupParent, cgroup_at, remove_if_empty

PROCESSES, MEMORY_MB = 1024, 1024  # a sandbox's defaults


class Cage:
    """The hog has a cap on processes and memory. It shares one CPU group with its neighbour, so
    the two compete as they would with no cgroups, and the rest of the host keeps its share."""

    def __init__(self):
        self._parent = parent = CgroupParent(f"sandlot-cage-{os.getpid()}", None)
        for folder in parent.folders():
            Path(folder).mkdir()
            if parent.version == 2:
                Path(folder, "cgroup.subtree_control").write_text("+pids +memory")

    def close(self):
        remove_if_empty(self._parent.folders())

    @contextmanager
    def room(self, name):
        """Yields the words that run a command in it. Whatever is left there is then killed."""
        folders, shared = dict(self._parent.child(name).folders), []
        if self._parent.version == 1:
            shared = [Path(folders["cpu"]).parent]
            folders = {each: folders[each] for each in ("pids", "memory")}
        group = cgroup_at(folders)
        for folder in folders.values():
            Path(folder).mkdir()
        try:
            group.limit_processes(PROCESSES)
            group.limit_memory(MEMORY_MB << 20)
            enter = (f"echo $$ > '{each}/cgroup.procs'" for each in (*shared, *folders.values()))
            yield ["sh", "-ec", "; ".join([*enter, 'exec "$@"']), "sh"]
        finally:
            group.limit_processes(0)
            group.remove()
