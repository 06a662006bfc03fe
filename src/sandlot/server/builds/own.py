"""The server's own templates, which are listed from the start and built on first use."""

import asyncio
import logging
from collections.abc import Callable

from sandlot.server.builds.log import BuildLog
from sandlot.server.builds.ready_made import ON_FIRST_USE, SHAPES
from sandlot.server.builds.recipe import Recipe
from sandlot.server.errors import TemplateBuilding, WrongState
from sandlot.server.model import BuildRecord, BuildStatus, Shape
from sandlot.server.sandboxes.work import Work
from sandlot.server.store import Store
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.names import DEFAULT_TAG

FIRST_USE_SECONDS = 55  # E2B's clients wait 60 for an answer, their retries included
_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class OwnTemplates:
    def __init__(
        self,
        templates: Templates,
        store: Store,
        work: Work,
        start: Callable[[None, BuildRecord, Recipe, str], None],
        run_of: Callable[[str], tuple[asyncio.Task[None], BuildLog] | None],
    ) -> None:
        self._templates = templates
        self._store = store
        self._work = work
        self._start = start
        self._run_of = run_of
        self._requesting = store.lock("own templates")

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
            shape = SHAPES.get(name, Shape())
            return await self._templates.request(None, name, [DEFAULT_TAG], shape, None)

    def _unbuilt(self, team_id: str | None, reference: str) -> str | None:
        template = self._templates.usable(team_id, reference)
        is_unbuilt = template and template.id in ON_FIRST_USE and not template.tags
        return template.id if template and is_unbuilt else None

    async def prepare(
        self, team_id: str | None, reference: str, seconds: float | None = FIRST_USE_SECONDS
    ) -> None:
        """Builds the one that this names, if it is yet to be built."""
        if name := self._unbuilt(team_id, reference):
            await self.build(name, ON_FIRST_USE[name], seconds)

    async def begin(self, team_id: str, reference: str) -> BuildRecord | None:
        """As `prepare`, without waiting. None if there is nothing to build."""
        name = self._unbuilt(team_id, reference)
        return await self._begin(name, ON_FIRST_USE[name]) if name else None

    async def _begin(self, name: str, recipe: Recipe) -> BuildRecord:
        record = await self._work.see_through(self._current(name))
        if not (record.finished or self._run_of(record.id)):
            log.info("building the %s template; this happens once", name)
            self._start(None, record, recipe, "")
        return record

    async def build(self, name: str, recipe: Recipe, seconds: float | None) -> None:
        record = await self._begin(name, recipe)
        run = self._run_of(record.id)
        try:
            async with asyncio.timeout(seconds):
                if run:
                    await asyncio.wait([run[0]])
                while (ended := self._templates.get(None, name).builds.get(record.id)) and (
                    self._store.shared and not ended.finished  # another node is building it
                ):
                    await asyncio.sleep(_POLL_SECONDS)
                    await self._store.catch_up()
        except TimeoutError:
            progress = f" It is at {run[1].progress()}." if run else ""
            raise TemplateBuilding(
                f"the {name} template is still being built, which happens once and takes a few "
                f"minutes.{progress} Try again in a minute, or follow it with: "
                f"sandlot template prepare {name}"
            ) from None
        if ended and ended.failure:
            raise WrongState(f"the {name} template could not be built: {ended.failure.message}")
