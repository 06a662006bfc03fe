"""The control plane. `App` has checked the API key and read the body before a request gets here."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sandlot import __version__
from sandlot.server.api import (
    builds,
    dashboard,
    disk,
    errors,
    events,
    history,
    lifecycle,
    models,
    network,
    nodes,
    observation,
    pausing,
    secrets,
    teams,
    templates,
    volumes,
)
from sandlot.server.api.build_files import BuildFiles
from sandlot.server.api.services import Services
from sandlot.server.errors import SandlotError


def application(services: Services, files: BuildFiles) -> FastAPI:
    app = FastAPI(
        title="Sandlot",
        version=__version__,
        openapi_url="/sandlot/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"4XX": {"model": models.Error}, "5XX": {"model": models.Error}},
        exception_handlers={
            SandlotError: _refused,
            RequestValidationError: _invalid,
            HTTPException: _unroutable,
        },
    )
    fleet, controls, site = services.fleet, services.controls, services.site
    catalogue, snapshots = services.templates, services.branching.snapshots
    tools, housekeeping = services.builds.tools, services.housekeeping
    opened = lifecycle.opener(services.tokens, site)
    observation.add_routes(app, fleet, controls)  # first, or /sandboxes/metrics is taken for an id
    lifecycle.add_routes(app, fleet, controls, services.builds, snapshots, opened, site)
    pausing.add_routes(app, fleet, controls, services.branching, opened)
    network.add_routes(app, fleet, controls)
    secrets.add_routes(app, services.secrets)
    volumes.add_routes(app, services.volumes, services.tokens, services.quotas)
    builds.add_routes(
        app, catalogue, snapshots, services.builds, files, services.quotas, fleet.work
    )
    templates.add_routes(app, catalogue, snapshots, housekeeping, tools.pool, fleet.work)
    disk.add_routes(app, services.folder, tools, catalogue, snapshots, fleet, housekeeping)
    teams.add_routes(app, services.keys, services.quotas, fleet.isolating, housekeeping, fleet.work)
    events.add_routes(app, services.feed, services.webhooks, fleet.work)
    history.add_routes(app, services.archive, fleet.work)
    dashboard.add_routes(app, services.keys, fleet, services.tokens, site)
    nodes.add_routes(app, services.member)
    return app


async def _refused(request: Request, error: SandlotError) -> Response:
    return errors.to_rest(error)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return errors.rest_error(400, f"the body is not valid JSON: {problem['ctx']['error']}")
    if tuple(problem["loc"]) == ("body",):
        return errors.rest_error(400, "the body must be a JSON object, sent as application/json")
    where = ".".join(str(part)[:100] for part in problem["loc"][1:])
    return errors.rest_error(400, f"{where}: {problem['msg']}")


async def _unroutable(request: Request, error: HTTPException) -> Response:
    route = f"{request.method} {request.scope['path'][:200]}"
    response = errors.rest_error(error.status_code, f"{route}: {error.detail}")
    response.headers.update(error.headers or {})
    return response
