"""The control plane. `App` has checked the API key and read the body before a request gets here."""

import re

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sandlot import __version__
from sandlot.server.api import (
    errors,
    lifecycle,
    models,
    network,
    observation,
    pausing,
    secrets,
    volumes,
)
from sandlot.server.errors import SandlotError, Unsupported
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.branching import Branching
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.secrets import Secrets
from sandlot.server.teams.tokens import Tokens
from sandlot.server.volumes import Volumes

_TEMPLATE_ROUTES = re.compile(r"(/v[23])?/templates(/.*)?|/default-templates")


def refuse_if_planned(method: str, path: str) -> None:
    """Clients would take a 404 to mean that the template is gone."""
    deletes_snapshot = (
        method == "DELETE" and path.startswith("/templates/") and path != "/templates/tags"
    )
    if _TEMPLATE_ROUTES.fullmatch(path) and not deletes_snapshot:
        raise Unsupported("Sandlot does not support templates other than base yet")


def application(
    fleet: Fleet,
    controls: Controls,
    branching: Branching,
    vault: Secrets,
    storage: Volumes,
    tokens: Tokens,
    site: Site,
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
    opened = lifecycle.opener(tokens, site)
    observation.add_routes(app, fleet, controls)  # first, or /sandboxes/metrics is taken for an id
    lifecycle.add_routes(app, fleet, controls, opened, site)
    pausing.add_routes(app, fleet, controls, branching, opened)
    network.add_routes(app, fleet, controls)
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
