"""The dashboard's files, and the routes that only it needs."""

import asyncio
import hashlib
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.types import Scope

from sandlot._shared.previews import PASS_NAME, signed_pass
from sandlot.server.api import models
from sandlot.server.api.lifecycle import caller_of, team_of
from sandlot.server.errors import NotFound, PermissionDenied
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.passes import Passes
from sandlot.server.teams.tokens import Tokens

SESSIONS = "/sandlot/v1/dashboard/sessions"

_FOLDER = Path(__file__).parents[1] / "dashboard"
_PREFIX = "/dashboard/"
_NAME = re.compile(r"(?:[a-z]{1,20}/)?[a-z-]{1,40}\.(?:js|css|svg)")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self' 'unsafe-inline'",  # xterm.js writes its own <style>, and takes no nonce
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with no policy allowed, innerHTML throws
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    # Sandboxes' pages are of the same site, and must share neither a window nor a process with it.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "origin-agent-cluster": "?1",
    "cache-control": "no-cache",
}
_LINK_SECONDS = 3600

Ports = Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Query(alias="port", max_length=100)]


class DashboardPass(BaseModel):
    token: str = Field(description="It goes in X-API-Key.")
    team: str = Field(description="For which the caller was acting.")
    expiresAt: datetime


class PortLink(BaseModel):
    port: int
    origin: str | None = Field(description="Null if the server has no domain.")
    target: str = Field(description="What follows the origin. For a private port it is signed.")


def serves(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path == "/" or path.startswith(_PREFIX))


async def file(path: str, headers: dict[bytes, bytes]) -> Response:
    name = "index.html" if path == "/" else path.removeprefix(_PREFIX)
    missing = NotFound(f"the dashboard has no file {name[:100]!r}")
    if path != "/" and not _NAME.fullmatch(name):
        raise missing
    try:
        content = await asyncio.to_thread((_FOLDER / name).read_bytes)
    except FileNotFoundError:
        raise missing from None
    said = _HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if headers.get(b"if-none-match") == said["etag"].encode():
        return Response(status_code=304, headers=said)
    return Response(content, headers=said, media_type=_MEDIA_TYPES[Path(name).suffix])


def add_routes(app: FastAPI, keys: Keys, fleet: Fleet, tokens: Tokens, site: Site) -> None:
    def credential(request: Request) -> bytes:
        given: bytes = dict(request.scope["headers"])[b"x-api-key"]  # the one that was admitted
        return given

    async def issue(passes: Passes, request: Request) -> DashboardPass:
        if keys.sessions.resembles(credential(request)):  # or it would never have to expire
            raise PermissionDenied("a dashboard session cannot begin another; use an API key")
        caller = caller_of(request)
        async with passes.changing():
            token, issued = passes.issue(caller.key.digest, caller.team_id)
        expiry = models.to_datetime(issued.expires_at)
        return DashboardPass(token=token, team=issued.team_id, expiresAt=expiry)

    @app.post("/sandlot/v1/dashboard/tickets", status_code=201)
    async def create_dashboard_ticket(request: Request) -> DashboardPass:
        """It can begin one session, and do nothing else."""
        return await issue(keys.tickets, request)

    @app.post(SESSIONS, status_code=201)
    async def begin_dashboard_session(request: Request) -> DashboardPass:
        """X-API-Key holds a key or a ticket. The session acts as that key."""
        return await issue(keys.sessions, request)

    @app.delete(f"{SESSIONS}/current", status_code=204)
    async def end_dashboard_session(request: Request) -> None:
        """The one in X-API-Key. An API key there is left as it is."""
        async with keys.sessions.changing():
            keys.sessions.end(credential(request))

    @app.get("/sandlot/v1/sandboxes/{sandbox_id}/links")
    async def link_to_ports(request: Request, sandbox_id: str, ports: Ports) -> list[PortLink]:
        """For a browser, and good for an hour. Unlike connecting, this never prolongs or wakes."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        token, expiry = tokens.derive("traffic", sandbox.id), int(time.time()) + _LINK_SECONDS
        scheme, is_public = site.preview_scheme, sandbox.network.ingress.public
        return [
            PortLink(
                port=port,
                origin=scheme and f"{scheme}://{port}-{sandbox.id}.{site.domain}",
                target="/" if is_public else f"/?{PASS_NAME}={signed_pass(token, port, expiry)}",
            )
            for port in ports
        ]
