"""Routes that create, find, prolong, resume, resize and kill sandboxes."""

from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import FastAPI, Header, Query, Request, Response
from pydantic import AwareDatetime

from sandlot.server.api import models, network_models, paging
from sandlot.server.builds.own import FIRST_USE_SECONDS
from sandlot.server.builds.queue import Builds
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.model import SandboxQuery, State
from sandlot.server.network import Network
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet, NewSandbox
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.teams.keys import Caller
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates.snapshots import Snapshots

_DEFAULT_TIMEOUT, _OLD_DEFAULT_TIMEOUT = 300, 15
_LISTED_STATES = frozenset({"running", "paused"})

IdempotencyKey = Annotated[str | None, Header(pattern=r"^[!-~]{1,255}$")]
Opener = Callable[[Request, Sandbox], dict[str, Any]]


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


def team_of(request: Request) -> str:
    return caller_of(request).team_id


def opener(tokens: Tokens, site: Site) -> Opener:
    """Describes a sandbox with all that a client needs in order to use it."""

    def opened(request: Request, sandbox: Sandbox) -> dict[str, Any]:
        return models.described(sandbox.record) | {
            "envdAccessToken": sandbox.access_token,
            "trafficAccessToken": tokens.derive("traffic", sandbox.id),
            "domain": site.domain,
            "previewScheme": site.preview_scheme,
            "publicUrl": site.public_url,
            "allowPublicTraffic": sandbox.network.ingress.public,
            "grpcPort": site.grpc_port if request.scope["scheme"] == "http" else None,
            "grpcMark": tokens.mark,
        }

    return opened


def add_routes(
    app: FastAPI,
    fleet: Fleet,
    controls: Controls,
    builds: Builds,
    snapshots: Snapshots,
    opened: Opener,
    site: Site,
) -> None:
    @app.post("/v2/sandboxes", status_code=201, response_model=models.Sandbox)
    @app.post("/sandboxes", status_code=201, response_model=models.Sandbox, name="create_v1")
    async def create(
        request: Request, body: models.NewSandbox, idempotency_key: IdempotencyKey = None
    ) -> dict[str, Any]:
        is_v2 = request.scope["path"].startswith("/v2/")
        default_timeout = _DEFAULT_TIMEOUT if is_v2 else _OLD_DEFAULT_TIMEOUT
        wanted = NewSandbox(
            template=body.templateID,
            timeout=default_timeout if body.timeout is None else body.timeout,
            cpus=body.cpuCount,
            memory_mb=body.memoryMB,
            env=body.envVars or {},
            metadata=body.metadata or {},
            allow_internet=body.allow_internet_access,
            network=body.network.wanted() if body.network else Network(),
            lifecycle=body.lifecycle(),
            mounts=body.mounts(),
            transcript=bool(body.transcript),
            isolation=body.isolation,
        )
        seconds = 0 if request.headers.get("sandlot-wait") == "false" else FIRST_USE_SECONDS
        if not snapshots.find(team_of(request), body.templateID):
            await builds.own.prepare(team_of(request), body.templateID, seconds)
        return opened(request, await fleet.create(team_of(request), wanted, idempotency_key))

    async def open_again(sandbox: Sandbox, body: models.Connect, only_if_paused: bool) -> bool:
        return await controls.connect(
            sandbox,
            _DEFAULT_TIMEOUT if body.timeout is None else body.timeout,
            keep_memory=body.memory is not False,
            cpus=body.cpuCount,
            memory_mb=body.memoryMB,
            only_if_paused=only_if_paused,
        )

    @app.post("/v2/sandboxes/{sandbox_id}/connect", response_model=models.Sandbox)
    @app.post("/sandboxes/{sandbox_id}/connect", response_model=models.Sandbox, name="connect_v1")
    async def connect(
        request: Request, response: Response, sandbox_id: str, body: models.Connect | None = None
    ) -> dict[str, Any]:
        """The status is 201 if it was resumed."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        if await open_again(sandbox, body or models.Connect(), only_if_paused=False):
            response.status_code = 201
        return opened(request, sandbox)

    @app.post("/sandboxes/{sandbox_id}/resume", status_code=201, response_model=models.Sandbox)
    async def resume(
        request: Request, sandbox_id: str, body: models.Resume | None = None
    ) -> dict[str, Any]:
        body, sandbox = body or models.Resume(), await fleet.get(team_of(request), sandbox_id)
        if body.autoPause not in (None, sandbox.record.lifecycle.auto_pause):
            raise Unsupported("autoPause cannot be changed by a resume; set it at create")
        await open_again(sandbox, body, only_if_paused=True)
        return opened(request, sandbox)

    @app.get("/sandboxes/{sandbox_id}", response_model=models.Detail)
    async def get(request: Request, sandbox_id: str) -> dict[str, Any]:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        return models.listed(sandbox.record) | {
            "envdAccessToken": sandbox.access_token,
            "domain": site.domain,
            "allowInternetAccess": sandbox.record.allow_internet is not False,
            "network": network_models.described(sandbox.network),
            "lifecycle": models.Lifecycle.of(sandbox.record.lifecycle),
            "pauseNote": sandbox.pause_note,
        }

    @app.delete("/sandboxes/{sandbox_id}", status_code=204)
    async def kill(request: Request, sandbox_id: str) -> None:
        await fleet.kill(team_of(request), sandbox_id)

    @app.post("/sandboxes/{sandbox_id}/timeout", status_code=204)
    async def set_timeout(request: Request, sandbox_id: str, body: models.Timeout) -> None:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await controls.set_timeout(sandbox, body.timeout, may_shorten=True)

    @app.post("/sandboxes/{sandbox_id}/refreshes", status_code=204)
    async def refresh(
        request: Request, sandbox_id: str, body: models.Refresh | None = None
    ) -> None:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await controls.set_timeout(sandbox, (body or models.Refresh()).duration, may_shorten=False)

    @app.post("/sandlot/v1/sandboxes/{sandbox_id}/resize", status_code=204)
    async def resize(request: Request, sandbox_id: str, body: models.Resize) -> None:
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await controls.resize(sandbox, body.cpuCount, body.memoryMB)

    @app.get("/sandboxes", response_model=list[models.Listed])
    async def list_running(request: Request, metadata: str = "") -> list[dict[str, Any]]:
        query = SandboxQuery(
            team_of(request), frozenset({State.RUNNING}), metadata_filter(metadata)
        )
        return [models.listed(record) for record in await fleet.search(query)]

    @app.get("/v2/sandboxes", response_model=list[models.Listed])
    async def list_page(
        request: Request,
        response: Response,
        metadata: str = "",
        state: Annotated[list[str] | None, Query()] = None,
        order: Literal["asc", "desc"] = "desc",
        template: str | None = None,
        started_after: Annotated[AwareDatetime | None, Query(alias="startedAfter")] = None,
        limit: paging.Limit = paging.MAX_PAGE,
        next_token: paging.Token = "",
    ) -> list[dict[str, Any]]:
        query = SandboxQuery(
            team_of(request),
            _state_filter(state or []),
            metadata_filter(metadata),
            template=template or None,
            started_after=None if started_after is None else models.from_datetime(started_after),
            ascending=order == "asc",
            after=paging.position(next_token),
            limit=limit + 1,
        )
        records = await fleet.search(query)
        if len(records) > limit:
            del records[limit:]
            paging.offer_next(response, records[-1].started_at, records[-1].id)
        return [models.listed(record) for record in records]


def _state_filter(values: list[str]) -> frozenset[str]:
    states = frozenset(state for value in values for state in value.split(",") if state)
    if states - _LISTED_STATES:
        raise InvalidArgument("state must be running, paused or both")
    return states or _LISTED_STATES


def metadata_filter(text: str) -> dict[str, str]:
    """The SDKs escape each key and value, then build a query from them, then escape that."""
    pairs = [piece.partition("=") for piece in text.split("&") if piece]
    if not all(equals for _, equals, _ in pairs):
        raise InvalidArgument("metadata must have the form key=value&key=value")
    return {unquote(unquote(key)): unquote(unquote(value)) for key, _, value in pairs}
