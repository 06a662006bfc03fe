"""Routes that list, tag, publish and delete templates."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from sandlot.server.api import paging
from sandlot.server.api import template_models as models
from sandlot.server.api.lifecycle import team_of
from sandlot.server.api.models import to_datetime
from sandlot.server.builds.housekeeping import Housekeeping
from sandlot.server.errors import InvalidArgument, NotFound
from sandlot.server.sandboxes.pool import Pool
from sandlot.server.sandboxes.work import Work
from sandlot.server.templates import names
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.snapshots import Snapshots

_List = Annotated[str, Query(max_length=4096, description="Separated by commas.")]


def add_routes(
    app: FastAPI,
    templates: Templates,
    snapshots: Snapshots,
    housekeeping: Housekeeping,
    pool: Pool,
    work: Work,
) -> None:
    @app.get("/templates")
    async def list_all(request: Request) -> list[models.Template]:
        return [models.Template.describe(x, pool) for x in templates.listed(team_of(request))]

    @app.get("/v2/templates")
    async def list_page(
        request: Request,
        response: Response,
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[models.Template]:
        """Newest first."""
        found = templates.listed(team_of(request))
        page = paging.page(response, found, lambda x: (x.created_at, x.id), limit, next_token)
        return [models.Template.describe(each, pool) for each in page]

    @app.get("/templates/aliases/{name:path}")
    async def exists(request: Request, name: str) -> models.Named:
        """Only once a sandbox can be made from it."""
        template = templates.usable(team_of(request), name) or templates.get(team_of(request), name)
        if template.team_id and (":" in name or not template.tags):
            templates.resolve(team_of(request), name)
        return models.Named.of(template)

    @app.post("/templates/tags", status_code=201)
    async def assign_tags(request: Request, body: models.AssignTags) -> models.Assigned:
        own = f"{body.target.partition(':')[0]}:".lower()
        tags = names.checked_tags(each.lower().removeprefix(own) for each in body.tags)
        build = await work.see_through(templates.assign_tags(team_of(request), body.target, tags))
        return models.Assigned(buildID=build.id, tags=list(tags))

    @app.delete("/templates/tags", status_code=204)
    async def remove_tags(request: Request, body: models.RemoveTags) -> None:
        tags = names.checked_tags(body.tags)
        await work.see_through(templates.remove_tags(team_of(request), body.name, tags))

    @app.get("/templates/{reference:path}/tags")
    async def list_tags(request: Request, reference: str) -> list[models.Tag]:
        return [
            models.Tag(tag=name, buildID=tag.build_id, createdAt=to_datetime(tag.created_at))
            for name, tag in templates.get(team_of(request), reference).tags.items()
        ]

    @app.get("/templates/{reference:path}/builds")
    async def list_builds(
        request: Request,
        response: Response,
        reference: str,
        statuses: _List = "",
        tags: _List = "",
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[models.Build]:
        """Newest first."""
        template = templates.get(team_of(request), reference)
        wanted = set(tags.lower().split(","))
        found = [
            each
            for each in template.builds.values()
            if not statuses or each.status in statuses.split(",")
            if not tags or wanted & {*models.tags_of(template, each)}
        ]
        page = paging.page(response, found, lambda x: (x.created_at, x.id), limit, next_token)
        return [models.Build.of(template, each, pool) for each in page]

    @app.get("/v2/templates/{reference:path}")
    async def get(request: Request, reference: str) -> models.Template:
        return models.Template.describe(templates.get(team_of(request), reference), pool)

    @app.patch("/v2/templates/{reference:path}")
    @app.patch("/templates/{reference:path}", name="publish_v1")
    async def publish(request: Request, reference: str, body: models.Update) -> models.Named:
        """Other teams can then use it, as <team>/<name> or by its id."""
        publishing = templates.publish(team_of(request), reference, body.public)
        return models.Named.of(await work.see_through(publishing))

    @app.delete("/templates/{reference:path}", status_code=204)
    async def delete(request: Request, reference: str) -> None:
        """A template, or a snapshot."""
        if snapshots.find(team_id := team_of(request), reference):
            return await work.see_through(snapshots.delete(team_id, reference))
        if not templates.find(team_id, reference):
            raise NotFound(f"no template or snapshot is called {reference[:300]!r}")
        if reference.partition(":")[2] not in ("", names.DEFAULT_TAG):
            raise InvalidArgument("this would delete every build; name no tag, or remove the tag")
        return await work.see_through(housekeeping.delete(templates.own(team_id, reference)))
