"""VMs that were saved just after booting, before anything ran in them. A new one is a copy.

They are in the scratch folder, since none is worth keeping across a change of QEMU or the host.
"""

import asyncio
import shutil
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from sandlot.server.model import Size
from sandlot.server.runtime import MachineSpec

_KEPT = 8


class Key(NamedTuple):
    """All that a boot depends on."""

    layers: tuple[Path, ...]
    agent: Path
    size: Size
    disk_mb: int
    max_processes: int
    has_volumes: bool

    @classmethod
    def of(cls, spec: MachineSpec) -> Self:
        parts = spec.layers, spec.agent, spec.size, spec.disk_mb, spec.max_processes
        return cls(*parts, bool(spec.volumes))


class Booted:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._folders: dict[Key, Path] = {}  # the least recently used first
        self._locks = WeakValueDictionary[Key, asyncio.Lock]()

    def close(self) -> None:
        for folder in self._folders.values():
            shutil.rmtree(folder, ignore_errors=True)

    def lock(self, key: Key) -> asyncio.Lock:
        """Held by the one start that boots, for which the others wait."""
        return self._locks.setdefault(key, asyncio.Lock())

    def find(self, key: Key) -> Path | None:
        if folder := self._folders.pop(key, None):
            self._folders[key] = folder
        return folder

    def draft(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="booted-", dir=self._scratch))

    async def keep(self, key: Key, folder: Path) -> None:
        self._folders[key] = folder
        await self.drop(list(self._folders)[:-_KEPT])

    async def release(self, layers: Collection[Path]) -> None:
        await self.drop(key for key in self._folders if any(x in layers for x in key.layers))

    async def drop(self, keys: Iterable[Key]) -> None:
        """A start that was reading one fails, and boots instead."""
        for folder in [self._folders.pop(key) for key in list(keys) if key in self._folders]:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
