"""Frees the layers that nothing uses, and has the cache give way when the disk is short."""

import asyncio

from sandlot.server.builds.cache import Cache
from sandlot.server.model import MIB, Build
from sandlot.server.runtime import Runtime
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.settings import Settings
from sandlot.server.tasks import uncancelled
from sandlot.server.templates.catalogue import Templates


class Collector:
    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        templates: Templates,
        fleet: Fleet,
        capacity: Capacity,
        runtime: Runtime,
    ) -> None:
        self._floor = settings.min_free_disk_mb * MIB
        self._budget = settings.build_cache_mb * MIB
        self._can_fetch = settings.database_url is not None  # a template's layers, again
        self._cache = cache
        self._templates = templates
        self._fleet = fleet
        self._capacity = capacity
        self._runtime = runtime
        self._evictable = 0  # as of the last collection
        self._collecting = asyncio.Lock()

    def known(self) -> list[Build]:
        return [x.build for template in self._templates.all() for x in template.builds.values()]

    def layers_in_use(self) -> set[str]:
        known = self.known()
        if self._can_fetch and self.spare() < self._floor:
            known = [*filter(self._templates.is_held, known)]
        builds = [*known, *(each.build for each in self._fleet.systems())]
        return {layer for build in builds for layer in build.layers}

    def bytes_of(self, team_id: str) -> int:
        """What its templates add to the server's own."""
        builds: dict[str | None, list[Build]] = {None: [], team_id: []}
        for template in self._templates.all():
            if template.team_id in builds:
                builds[template.team_id] += [each.build for each in template.builds.values()]
        common, own = ({x for build in each for x in build.layers} for each in builds.values())
        saved = sum(each.saved.bytes for each in builds[team_id] if each.saved)
        sizes = {
            x: n for each in builds[team_id] for x, n in zip(each.layers, each.sizes, strict=False)
        }
        return saved + sum(self._cache.sizes.get(x) or sizes.get(x, 0) for x in own - common)

    def spare(self) -> int:
        """Free bytes above the floor. Below it, negative."""
        return self._capacity.free_disk_mb() * MIB - self._floor

    def room(self) -> int:
        """What a running build may write, counting on the cache to give way meanwhile."""
        return max(0, self.spare() + self._evictable)

    async def make_room(self, size: int) -> None:
        if size + MIB > self.spare():
            await self.collect(size)

    async def collect(self, size: int = 0) -> int:
        """Aims at twice the floor and `size` more. Returns how many bytes it freed."""
        return await uncancelled(self._collect(size))

    async def _collect(self, size: int) -> int:
        async with self._collecting:
            cache, spare = self._cache, self.spare()
            self._evictable = await cache.trim(
                self.layers_in_use(), self._budget, self._floor + size - spare, hard=spare < 0
            )
            before = sum(cache.sizes.values())
            moved = cache.discard_unused(self.layers_in_use())
            freed = before - sum(cache.sizes.values())
            if moved:
                await self._runtime.release(moved.keys())
            for path in moved.values():
                await asyncio.to_thread(path.unlink)
            return freed
