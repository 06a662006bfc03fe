"""Routes that ask for a build, start it, follow it and cancel it."""

import hashlib
from typing import Annotated, Literal, get_args

from fastapi import FastAPI, Path, Query, Request
from pydantic import BaseModel

from sandlot.server.api import errors, recipes
from sandlot.server.api import template_models as models
from sandlot.server.api.build_files import BuildFiles
from sandlot.server.api.lifecycle import IdempotencyKey, team_of
from sandlot.server.api.models import Level
from sandlot.server.builds.dockerfile import plan
from sandlot.server.builds.queue import Builds
from sandlot.server.errors import AlreadyExists, InvalidArgument, NotFound, SandlotError, WrongState
from sandlot.server.model import BuildRecord, BuildStatus
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.sandboxes.work import Work
from sandlot.server.templates import names
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.snapshots import Snapshots
from sandlot.server.tenancy import Share

_MAX_LINES, _MAX_WAIT = 1000, 30
_ROUTES = ("tags", "aliases")


class Sources(BaseModel):
    sources: list[str]


class Prepared(BaseModel):
    templateID: str
    buildID: str
    status: Literal["ready", "building"]


def add_routes(
    app: FastAPI,
    templates: Templates,
    snapshots: Snapshots,
    builds: Builds,
    files: BuildFiles,
    quotas: Quotas,
    work: Work,
) -> None:
    def record_of(request: Request, template: str, build_id: str, own: bool = True) -> BuildRecord:
        found = templates.get(team_of(request), template)
        if own or found.team_id:  # any team can follow a build of the server's
            found = templates.own(team_of(request), template)
        if build_id not in found.builds:
            raise NotFound(f"template {found.name} has no build {build_id[:100]!r}")
        return found.builds[build_id]

    @app.post("/v3/templates", status_code=202)
    async def request_build(
        request: Request, body: models.NewBuild, idempotency_key: IdempotencyKey = None
    ) -> models.Requested:
        team_id, name = team_of(request), names.parse(body.name or body.alias or "")
        if not name or name.team_id not in (None, team_id):
            raise InvalidArgument(f"a template's name is [{team_id}/]name[:tag], {names.RULE}")
        if name.name in _ROUTES:
            raise InvalidArgument(f"a template cannot be called {name.name}, as a route is")
        if snapshots.has_name(team_id, name.name):
            raise AlreadyExists(f"{name.name} is a snapshot's name or id")
        tags = names.checked_tags([*filter(None, [name.tag]), *(body.tags or ())])
        builds.tools.check(shape := body.shape())
        builds.tools.machines.isolating.choose(team_of(request), shape, body.isolation)
        # A build can be asked for by its template's id too.
        known = templates.find(team_id, name.name)
        own = known.name if known and known.team_id == team_id else name.name
        async with quotas.claim(team_id, Share(disk_mb=1)):  # how much is not yet known
            record = await work.see_through(
                templates.request(team_id, own, tags or [names.DEFAULT_TAG], shape, idempotency_key)
            )
        named = models.Named.of(templates.get(team_id, record.build.template_id))
        return models.Requested(**named.model_dump(), buildID=record.id, tags=list(record.tags))

    @app.get("/templates/{template:path}/files/{files_hash}", status_code=201)
    async def ask_about_files(
        request: Request, template: str, files_hash: Annotated[str, Path(pattern=recipes.HASH)]
    ) -> models.Upload:
        templates.own(team_id := team_of(request), template)
        present = files.uploads.has(team_id, files_hash)
        return models.Upload(present=present, url=files.upload_url(request, team_id, files_hash))

    @app.post("/sandlot/v1/dockerfiles/sources")
    async def check_dockerfile(body: recipes.Dockerfile) -> Sources:
        """Patterns that cover all that it can take from its context."""
        return Sources(sources=await plan.context_sources(await body.plan()))

    @app.post("/v2/templates/{template:path}/builds/{build_id}", status_code=202)
    async def start_build(
        request: Request, template: str, build_id: str, body: recipes.Start
    ) -> None:
        """A body that is refused ends the build too, with that reason."""
        record_of(request, template, build_id)
        digest = hashlib.sha256(await request.body()).hexdigest()
        try:
            recipe = await body.recipe()
        except SandlotError as error:
            if build_id not in builds.running():
                await builds.cancel(
                    record_of(request, template, build_id), errors.printable(str(error))
                )
            raise
        record = record_of(request, template, build_id)
        # Again, or builds that were asked for under the limit could be started ever after.
        is_new = record.status is BuildStatus.WAITING and build_id not in builds.running()
        async with quotas.claim(team_of(request), Share(disk_mb=int(is_new))):
            builds.start(team_of(request), record, recipe, digest)

    @app.get("/templates/{template:path}/builds/{build_id}/status")
    async def follow_build(
        request: Request,
        template: str,
        build_id: str,
        offset: Annotated[int, Query(alias="logsOffset", ge=0, lt=1 << 31)] = 0,
        limit: Annotated[int, Query(ge=0, le=_MAX_LINES)] = _MAX_LINES,
        level: Level = "debug",
        wait: Annotated[float, Query(ge=0, le=_MAX_WAIT, description="For a new line.")] = 0,
    ) -> models.Progress:
        record_of(request, template, build_id, own=False)
        await builds.wait(build_id, offset, wait)
        # Before the lines, so that all of them are there by the time that it is seen to have ended.
        record = record_of(request, template, build_id, own=False)
        levels = get_args(Level)[get_args(Level).index(level) :]
        lines = await builds.lines(build_id, levels, offset, limit)
        failure, is_running = record.failure, not record.finished and build_id in builds.running()
        return models.Progress(
            templateID=record.build.template_id,
            buildID=build_id,
            status="building" if is_running else record.status.value,
            logs=[each.message for each in lines],
            logEntries=[*map(models.Line.of, lines)],
            reason=models.Reason(
                message=errors.printable(failure.message),
                step=failure.step,
                logEntries=[*map(models.Line.of, failure.lines)],
            )
            if failure
            else None,
        )

    @app.post("/sandlot/v1/templates/{template:path}/prepare")
    async def prepare(request: Request, template: str) -> Prepared:
        """Starts the build of a ready-made template, which otherwise waits for its first use."""
        begun = await builds.own.begin(team_of(request), template)
        build = begun.build if begun else templates.resolve(team_of(request), template)
        status: Literal["ready", "building"] = "building" if begun else "ready"
        return Prepared(templateID=build.template_id, buildID=build.id, status=status)

    @app.post("/sandlot/v1/templates/{template:path}/builds/{build_id}/cancel", status_code=204)
    async def cancel_build(request: Request, template: str, build_id: str) -> None:
        await builds.cancel(record_of(request, template, build_id))
        if record_of(request, template, build_id).status is BuildStatus.READY:
            raise WrongState(f"build {build_id} has already succeeded")
