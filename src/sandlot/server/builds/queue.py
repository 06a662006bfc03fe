"""Builds, from being asked for to their end. At most `max_builds` run at once."""

import asyncio
import logging
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandlot.server.builds import log as logs
from sandlot.server.builds import pipeline, sharing, sources
from sandlot.server.builds.job import Job, Tools
from sandlot.server.builds.log import BuildLog
from sandlot.server.builds.own import OwnTemplates
from sandlot.server.builds.recipe import Recipe
from sandlot.server.errors import NotFound, SandlotError, WrongState
from sandlot.server.model import SECOND, Build, BuildLine, BuildRecord, BuildStatus, now
from sandlot.server.sandboxes.work import Work
from sandlot.server.store import Store
from sandlot.server.store import builds as rows
from sandlot.server.tasks import uncancelled
from sandlot.server.templates.catalogue import Templates

CANCELLED = "it was cancelled"
INTERRUPTED = "the server stopped during it"
_UNSTARTED = 24 * 3600 * SECOND

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Run:
    log: BuildLog
    request: str  # a digest, by which a repeated start is known
    task: asyncio.Task[None] = field(init=False)
    working: asyncio.Task[Build] | None = None
    is_active: bool = False  # it has left the queue
    why_stopped: str | None = None

    def stop(self, why: str) -> None:
        if self.why_stopped is None:
            self.why_stopped = why
            if self.working:
                self.working.cancel()


class Builds:
    def __init__(
        self, tools: Tools, templates: Templates, store: Store, scratch: Path, work: Work
    ) -> None:
        self.tools = tools
        self.ended = asyncio.Event()  # set when one has
        self._templates = templates
        self._store = store
        self._scratch = scratch
        self._work = work
        self._runs: dict[str, _Run] = {}
        self._places = asyncio.Semaphore(tools.settings.max_builds)
        self.own = OwnTemplates(templates, store, work, self.start, self._run_of)

    def running(self) -> Collection[str]:
        return self._runs.keys()

    def _run_of(self, build_id: str) -> tuple[asyncio.Task[None], BuildLog] | None:
        return (run.task, run.log) if (run := self._runs.get(build_id)) else None

    def _unfinished(self) -> list[BuildRecord]:
        records = (x for template in self._templates.all() for x in template.builds.values())
        return [each for each in records if not each.finished and each.id not in self._runs]

    async def settle(self, lost: str | None = None) -> None:
        """Fails those that an earlier server or a `lost` node left running, or nobody started."""
        for record in self._unfinished():
            if record.status is BuildStatus.BUILDING:
                if self._store.shared and record.node not in (self._store.node, lost):
                    continue
                lines = await self._store.run(rows.last_step, record.id, logs.TAIL_LINES)
                failure = logs.failure(lines[0] if lines else None, INTERRUPTED, lines[1:])
            elif record.created_at < now() - _UNSTARTED and not self.own.is_waiting(record):
                failure = logs.failure(None, "it was never started", [])
            else:
                continue
            with suppress(NotFound):
                await self._templates.update(
                    replace(record, status=BuildStatus.ERROR, failure=failure)
                )

    def stop_all(self, why: str, active_only: bool = False) -> None:
        for run in self._runs.values():
            if run.is_active or not active_only:
                run.stop(why)

    async def flush_logs(self) -> None:
        for run in list(self._runs.values()):
            await run.log.flush()

    def start(self, team_id: str | None, record: BuildRecord, recipe: Recipe, request: str) -> None:
        """Starting it again with the same `request` does nothing."""
        if (run := self._runs.get(record.id)) and run.request != request:
            raise WrongState(f"build {record.id} has already been started")
        if not run and record.status is BuildStatus.WAITING:
            run = self._runs[record.id] = _Run(BuildLog(self._store, record.id), request)
            run.task = self._work.spawn(self._see_to_end(run, team_id, record, recipe))

    async def cancel(self, record: BuildRecord, why: str = CANCELLED) -> None:
        """Returns once it has ended."""
        if run := self._runs.get(record.id):
            run.stop(why)
            await asyncio.wait([run.task])
        elif not record.finished:
            failure = logs.failure(None, why, [])
            ended = replace(record, status=BuildStatus.ERROR, failure=failure)
            await self._work.see_through(self._templates.update(ended))

    async def _see_to_end(
        self, run: _Run, team_id: str | None, record: BuildRecord, recipe: Recipe
    ) -> None:
        record = replace(record, status=BuildStatus.BUILDING, node=self._store.node)
        try:
            with self.tools.cache.pinning() as pins:
                try:
                    if not await self._templates.update(record):
                        return
                    run.working = asyncio.create_task(
                        self._build(run, team_id, record, recipe, pins)
                    )
                    if run.why_stopped:
                        run.working.cancel()
                    ended = replace(record, status=BuildStatus.READY, build=await run.working)
                except (Exception, asyncio.CancelledError) as error:
                    failure = run.log.fail(run.why_stopped or _explain(error, record))
                    ended = replace(record, status=BuildStatus.ERROR, failure=failure)
                await run.log.flush()
                await self._templates.update(ended)
            if ended.build.service and not ended.build.saved:
                self.tools.pool.expect(self.tools.pool.usual(team_id, ended.build))
        except SandlotError as error:  # `settle` tries again
            log.error("the end of build %s could not be recorded: %s", record.id, error)
        finally:
            del self._runs[record.id]
            run.log.wake()
            self.ended.set()

    async def _build(
        self, run: _Run, team_id: str | None, record: BuildRecord, recipe: Recipe, pins: set[str]
    ) -> Build:
        async def template(reference: str) -> Build:
            await self.own.prepare(team_id, reference, None)
            build = self._templates.resolve(team_id, reference)
            pins.update(build.layers)
            await self.tools.machines.parts.gather(map(self.tools.cache.path, build.layers))
            return build

        uploads = sources.uploads(self.tools.cache, team_id, recipe)
        pins.update(uploads.values())  # it may be in the queue for hours
        if team_id and self._places.locked():
            run.log.note(f"waiting for its turn: max_builds is {self.tools.settings.max_builds}")
        # The server's own do not queue, since a build that has a place may be waiting for one.
        async with self._places if team_id else nullcontext():
            run.is_active, seconds = True, self.tools.settings.build_timeout
            why = f"the build took longer than {seconds} s (build_timeout)"
            timer = asyncio.get_running_loop().call_later(seconds, run.stop, why)
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                job = Job(
                    self.tools, team_id, record.build, run.log, scratch, pins, uploads, template
                )
                return await sharing.share(
                    self.tools.machines.parts, await pipeline.build(job, recipe)
                )
            finally:
                timer.cancel()
                await uncancelled(asyncio.to_thread(shutil.rmtree, scratch))

    async def wait(self, build_id: str, lines: int, seconds: float) -> None:
        """Until its log has more than so many lines, or it is not running."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (run := self._runs.get(build_id)) and run.log.count <= lines:
                    await run.log.grown.wait()

    async def lines(
        self, build_id: str, levels: Sequence[str], offset: int, limit: int
    ) -> list[BuildLine]:
        if run := self._runs.get(build_id):
            await self._work.see_through(run.log.flush())
        return await self._store.run(rows.lines, build_id, levels, offset, limit)


def _explain(error: BaseException, record: BuildRecord) -> str:
    if isinstance(error, SandlotError):
        return str(error)
    if isinstance(error, OSError):
        return f"the host failed it: {error.strerror or error}"
    log.error("build %s failed", record.id, exc_info=error)
    return "the server failed; see its log"
