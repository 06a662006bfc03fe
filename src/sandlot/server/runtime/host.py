"""What all of one server's machines share, of either kind."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sandlot._local import SetupError
from sandlot.server.errors import Unavailable
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.cgroups import CgroupParent, remove_if_empty
from sandlot.server.runtime.descriptors import read
from sandlot.server.runtime.disks import Disks
from sandlot.server.runtime.stage import Stage

T = TypeVar("T")


class Host:
    def __init__(self, folder: DataFolder, cgroup_parent: str | None) -> None:
        server = hashlib.sha256(bytes(folder.root)).hexdigest()[:8]
        self.folder = folder
        self.disks = Disks(folder)
        self.cgroups = CgroupParent(f"sandlot-{server}", cgroup_parent)
        self.cpus = len(os.sched_getaffinity(0))
        # runc spends part of its time waiting on the kernel, so more run than there are CPUs.
        self.starters = ThreadPoolExecutor(2 * self.cpus, thread_name_prefix="start")
        # Saving and restoring can take minutes, which no ordinary start should wait for.
        self.savers = ThreadPoolExecutor(max(4, self.cpus), thread_name_prefix="save")
        self.restorers = ThreadPoolExecutor(max(8, self.cpus), thread_name_prefix="restore")
        try:
            self.stage = self.starters.submit(Stage).result()
        except OSError as error:
            raise SetupError(
                f"cannot set up namespaces: {error}", "`sandlot doctor` says what is missing."
            ) from error
        self.boot_id = read("/proc/sys/kernel/random/boot_id").strip()
        self.net_namespace = os.open("/proc/self/ns/net", os.O_RDONLY)
        self._parent_limited = False

    def close(self) -> None:
        for threads in (self.starters, self.savers, self.restorers):
            threads.shutdown()
        self.stage.close()
        os.close(self.net_namespace)
        remove_if_empty(self.cgroups.folders())

    def limit_parent(self) -> None:
        """Once runc has made it."""
        if not self._parent_limited:
            self.cgroups.keep_room_for_host()
            self._parent_limited = True


async def run_on(threads: ThreadPoolExecutor, work: Callable[[], T], purpose: str) -> T:
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work)
    except (OSError, SetupError) as error:
        raise Unavailable(f"the host could not {purpose}: {error}") from error
