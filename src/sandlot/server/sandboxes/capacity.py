"""Whether the host has room for another sandbox, or for a larger one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandlot.server.errors import DiskFull, InvalidArgument, LimitReached
from sandlot.server.model import MIB, Shape, Size
from sandlot.server.settings import MIN_MEMORY_MB, Settings


def _available_memory_mb() -> int:
    with Path("/proc/meminfo").open("rb", buffering=0) as file:
        return int(file.read(256).partition(b"MemAvailable:")[2].split()[0]) // 1024


class Capacity:
    def __init__(self, settings: Settings, cpus: int) -> None:
        self._settings = settings
        self._cpus = cpus
        self._memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
        self._budget_mb = int(self._memory_mb * settings.memory_overcommit)
        self._held_mb: dict[str, int] = {}  # by sandbox, running or frozen
        self._writing_mb = 0
        self._promised_mb = 0

    @property
    def largest(self) -> Size:
        return Size(self._cpus, min(self._memory_mb, self._budget_mb))

    def check_size(self, size: Size, shape: Shape) -> None:
        """Refuses what no amount of waiting would make room for."""
        if size.cpus > (shape.max_cpus or size.cpus):
            raise InvalidArgument(f"its template's maxCpuCount is {shape.max_cpus}")
        if size.memory_mb > (shape.max_memory_mb or size.memory_mb):
            raise InvalidArgument(f"its template's maxMemoryMB is {shape.max_memory_mb}")
        if not 1 <= size.cpus <= self._cpus:
            raise InvalidArgument(f"cpuCount must be from 1 to {self._cpus} on this host")
        most = self.largest.memory_mb
        if not MIN_MEMORY_MB <= size.memory_mb <= most:
            raise InvalidArgument(f"memoryMB must be from {MIN_MEMORY_MB} to {most} on this host")

    def free_disk_mb(self) -> int:
        return shutil.disk_usage(self._settings.data_dir).free // MIB

    def shortage(self) -> str | None:
        """What the host is really short of, whatever has been promised."""
        if (free := self.free_disk_mb()) < self._settings.min_free_disk_mb:
            floor = self._settings.min_free_disk_mb
            return f"its disk has {free} MiB free, and min_free_disk_mb is {floor}"
        return self._memory_shortage()

    def _memory_shortage(self) -> str | None:
        if (free := _available_memory_mb()) < self._settings.min_free_memory_mb:
            floor = self._settings.min_free_memory_mb
            return f"it has {free} MiB of memory free, and min_free_memory_mb is {floor}"
        return None

    def _over_budget(self, more_mb: int) -> str | None:
        if self._promised_mb + more_mb <= self._budget_mb:
            return None
        return (
            f"{self._promised_mb} of {self._budget_mb} MiB of memory is promised to sandboxes "
            f"(memory_overcommit is {self._settings.memory_overcommit:g})"
        )

    def room(self) -> tuple[int, float]:
        """The largest sandbox that it would admit, in MiB, and how full it is: 1 is its memory."""
        is_full = len(self._held_mb) >= self._settings.max_sandboxes or self.shortage()
        most = 0 if is_full else min(self._memory_mb, self._budget_mb - self._promised_mb)
        return most, self._promised_mb / self._memory_mb

    def admit(self, holder: str, size: Size) -> None:
        reason: str | None
        if len(self._held_mb) >= self._settings.max_sandboxes:
            reason = f"max_sandboxes is {self._settings.max_sandboxes}"
        else:
            reason = self._over_budget(size.memory_mb) or self.shortage()
        if reason:
            # Harbor waits and tries again only on the words "maximum number of concurrent".
            raise LimitReached(
                f"this host has reached its maximum number of concurrent sandboxes: {reason}"
            )
        self.hold(holder, size)

    @contextmanager
    def reserved(self, more_mb: int) -> Iterator[None]:
        """Keeps room for a sandbox's growth while that is being recorded."""
        if more_mb and (reason := self._over_budget(more_mb) or self._memory_shortage()):
            raise LimitReached(f"this host has no room for {more_mb} MiB more: {reason}")
        self._promised_mb += more_mb
        try:
            yield
        finally:
            self._promised_mb -= more_mb

    def hold(self, holder: str, size: Size) -> None:
        """In place of whatever it held before."""
        self.release(holder)
        self._held_mb[holder] = size.memory_mb
        self._promised_mb += size.memory_mb

    def release(self, holder: str) -> None:
        self._promised_mb -= self._held_mb.pop(holder, 0)

    def wants_memory(self) -> bool:
        """It is close to refusing creates for lack of it."""
        return _available_memory_mb() < 2 * self._settings.min_free_memory_mb

    def memory_can_take(self, size: int) -> bool:
        return _available_memory_mb() - size // MIB > self._settings.min_free_memory_mb

    def disk_can_take(self, size: int) -> bool:
        """Even by going below the floor."""
        return self.free_disk_mb() > size // MIB

    @contextmanager
    def taking_disk(self, size: int) -> Iterator[None]:
        """Keeps room above the floor for what the block writes."""
        size_mb, floor = -(-size // MIB), self._settings.min_free_disk_mb
        if (free := self.free_disk_mb() - self._writing_mb) - size_mb < floor:
            raise DiskFull(
                f"the host's disk has no room for {size_mb} MiB more: it has {max(free, 0)} MiB "
                f"free, and min_free_disk_mb is {floor}"
            )
        self._writing_mb += size_mb
        try:
            yield
        finally:
            self._writing_mb -= size_mb
