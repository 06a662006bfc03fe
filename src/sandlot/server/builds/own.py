"""The server's own templates, which are listed from the start and built on first use."""

import asyncio
import logging
from collections.abc import Callable

from sandlot.server.builds.ready_made import ON_FIRST_USE
from sandlot.server.builds.recipe import Recipe
from sandlot.server.errors import WrongState
from sandlot.server.model import BuildRecord, BuildStatus, Shape
from sandlot.server.sandboxes.work import Work
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.names import DEFAULT_TAG

_FIRST_USE_SECONDS = 55  # E2B's clients wait 60 for an answer, their retries included

log = logging.getLogger(__name__)


class OwnTemplates:
    def __init__(
        self,
        templates: Templates,
        work: Work,
        start: Callable[[None, BuildRecord, Recipe, str], None],
        task_of: Callable[[str], asyncio.Task[None] | None],
    ) -> None:
        self._templates = templates
        self._work = work
        self._start = start
        self._task_of = task_of
        self._requesting = asyncio.Lock()

    async def offer(self) -> None:
        for name in ON_FIRST_USE:
            await self._current(name)

    def is_waiting(self, record: BuildRecord) -> bool:
        return record.build.template_id in ON_FIRST_USE

    async def _current(self, name: str) -> BuildRecord:
        """Its last build, or a new one if that failed."""
        async with self._requesting:
            template = self._templates.find(None, name)
            last = next(reversed(template.builds.values())) if template else None
            if last and last.status is not BuildStatus.ERROR:
                return last
            return await self._templates.request(None, name, [DEFAULT_TAG], Shape(), None)

    async def prepare(
        self, team_id: str | None, reference: str, seconds: float | None = _FIRST_USE_SECONDS
    ) -> None:
        """Builds the one that this names, if it is yet to be built."""
        template = self._templates.usable(team_id, reference)
        if template and template.id in ON_FIRST_USE and not template.tags:
            await self.build(template.id, ON_FIRST_USE[template.id], seconds)

    async def build(self, name: str, recipe: Recipe, seconds: float | None) -> None:
        record = await self._work.see_through(self._current(name))
        if not (record.finished or self._task_of(record.id)):
            log.info("building the %s template; this happens once", name)
            self._start(None, record, recipe, "")
        if (task := self._task_of(record.id)) and (await asyncio.wait([task], timeout=seconds))[1]:
            raise WrongState(f"the {name} template is still being built; try again in a minute")
        ended = self._templates.get(None, name).builds.get(record.id)
        if ended and ended.failure:
            raise WrongState(f"the {name} template could not be built: {ended.failure.message}")
