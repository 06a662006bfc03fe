"""The control plane. `App` has checked the API key and read the body before a request gets here."""

import re

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sandlot import __version__
from sandlot.server.api import errors, lifecycle, models, network, observation, secrets, volumes
from sandlot.server.errors import SandlotError, Unsupported
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.secrets import Secrets
from sandlot.server.teams.tokens import Tokens
from sandlot.server.volumes import Volumes

# Clients take a 404 on these to mean that the sandbox or template is gone.
_PLANNED = {
    "pause and resume": r"/sandboxes/[^/]+/(pause|resume|paused-retention)",
    "snapshots and forks": r"/sandboxes/[^/]+/(snapshots|fork)|/snapshots",
    "templates other than base": r"(/v[23])?/templates(/.*)?|/default-templates",
}
_PLANNED_ROUTES = {feature: re.compile(pattern) for feature, pattern in _PLANNED.items()}


def refuse_if_planned(path: str) -> None:
    for feature, route in _PLANNED_ROUTES.items():
        if route.fullmatch(path):
            raise Unsupported(f"Sandlot does not support {feature} yet")


def application(
    fleet: Fleet, vault: Secrets, storage: Volumes, tokens: Tokens, site: Site
) -> FastAPI:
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
    observation.add_routes(app, fleet)  # first, or /sandboxes/metrics would be taken for an id
    lifecycle.add_routes(app, fleet, tokens, site)
    network.add_routes(app, fleet)
    secrets.add_routes(app, vault)
    volumes.add_routes(app, storage, tokens)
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
