"""A sandbox's recent use of CPU, memory and disk."""

import struct
from dataclasses import dataclass

from sandlot.server.model import SECOND, Size
from sandlot.server.runtime import Usage

INTERVAL = 5 * SECOND
_KEPT = 720  # an hour's worth
_PACKED = struct.Struct("=qf4q2I")


@dataclass(frozen=True, slots=True)
class Sample:
    time: int
    cpu_percent: float  # of all the sandbox's CPUs
    memory_used: int
    memory_cache: int
    disk_used: int
    disk_total: int
    cpus: int
    memory_mb: int


class History:
    """Packed, since a host keeps one for each of thousands of sandboxes."""

    def __init__(self, started_at: int) -> None:
        self._packed = bytearray()
        self._time, self._cpu_ns = started_at, 0

    def __bool__(self) -> bool:
        return bool(self._packed)

    def add(self, time: int, usage: Usage, size: Size) -> None:
        if time <= self._time:
            return
        if usage.cpu_ns < self._cpu_ns:  # it has been started again
            self._cpu_ns = 0
        share = (usage.cpu_ns - self._cpu_ns) / ((time - self._time) * 1000 * size.cpus)
        self._time, self._cpu_ns = time, usage.cpu_ns
        sizes = usage.memory_used, usage.memory_cache, usage.disk_used, usage.disk_total
        self._packed += _PACKED.pack(time, 100 * min(1.0, share), *sizes, size.cpus, size.memory_mb)
        del self._packed[: -_KEPT * _PACKED.size]

    def samples(self) -> list[Sample]:
        return [Sample(*fields) for fields in _PACKED.iter_unpack(self._packed)]

    def latest(self) -> Sample:
        return Sample(*_PACKED.unpack(self._packed[-_PACKED.size :]))
