"""Retires old builds, deletes templates, and keeps builds from filling the host's disk."""

import asyncio
import shutil
from contextlib import suppress

from sandlot.server.builds.queue import Builds
from sandlot.server.errors import InvalidArgument
from sandlot.server.model import Template
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.tasks import every
from sandlot.server.templates import names
from sandlot.server.templates.catalogue import Templates

_SECONDS = 5


class Housekeeping:
    def __init__(self, builds: Builds, templates: Templates, fleet: Fleet) -> None:
        self._builds = builds
        self._tools = builds.tools
        self._templates = templates
        self._fleet = fleet
        self._tidying = asyncio.Lock()

    async def run(self) -> None:
        await asyncio.gather(
            every(0.25, self._guard_disk),
            every(0.5, self._builds.flush_logs),
            every(0, self._in_turn),
        )

    async def _in_turn(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._builds.ended.wait(), _SECONDS)
        self._builds.ended.clear()
        await self._fleet.work.see_through(self.tidy())

    async def _guard_disk(self) -> None:
        collector = self._tools.collector
        if self._builds.running() and collector.spare() < 0:
            await collector.collect()
            if collector.spare() < 0:
                why = "the host's disk is nearly full (min_free_disk_mb)"
                self._builds.stop_all(why, active_only=True)

    async def tidy(self) -> int:
        """Returns how many bytes of layers it freed. Must not be cancelled."""
        async with self._tidying:
            tools = self._tools
            await self._builds.settle()
            in_use = {each.build.id for each in self._fleet.systems()}
            await self._templates.tidy(tools.settings.kept_builds, in_use)
            live = {build.id for build in tools.collector.known()}
            base = self._templates.resolve(None, names.BASE)
            tools.pool.keep_only(
                lambda build: build.id in live, otherwise=tools.pool.usual(None, base)
            )
            await self._remove_unused_parts()
            return await tools.collector.collect()

    async def _remove_unused_parts(self) -> None:
        parts, known = self._tools.machines.parts, self._tools.collector.known()
        if not self._builds.running():  # their sandboxes may have any
            parts.keep_only([*self._fleet.systems(), *(x.saved for x in known if x.saved)])
        saved = {*self._builds.running(), *(x.id for x in known if x.saved)}
        for folder in [each for each in parts.services.iterdir() if each.name not in saved]:
            await asyncio.to_thread(shutil.rmtree, folder)

    async def clear_cache(self, team_id: str) -> int:
        await self._tools.cache.forget(self._tools.cache.keys_of(team_id))
        return await self.tidy()

    async def delete(self, template: Template) -> None:
        """Its builds are cancelled. Must not be cancelled itself."""
        if count := await self._fleet.count_from(template.id):
            raise InvalidArgument(
                f"template {template.name} cannot be deleted while sandboxes use it; {count} "
                "running or paused do"
            )
        for record in list(template.builds.values()):
            await self._builds.cancel(record)
        await self._templates.delete(template)
        await self.tidy()
