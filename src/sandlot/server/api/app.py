"""Sends each request to a sandbox or to the control plane, once it has shown a credential."""

import logging
import os
import re
import time
from functools import partial
from typing import NamedTuple

from connectrpc.code import Code
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from sandlot import __version__
from sandlot._shared import frames
from sandlot.server.api import (
    control,
    dashboard,
    envd,
    errors,
    files,
    grpc,
    interpreter,
    monitor,
    volume_content,
)
from sandlot.server.api.build_files import BuildFiles
from sandlot.server.api.receiving import MAX_BODY_BYTES, read_body
from sandlot.server.api.routing import FORWARDED, Router
from sandlot.server.api.services import Services
from sandlot.server.calls import CALL, Call
from sandlot.server.cluster.listener import ERRAND
from sandlot.server.errors import (
    InvalidArgument,
    SandlotError,
    Unauthenticated,
    Unsupported,
)
from sandlot.server.network import ENVD_PORT
from sandlot.server.proxy.client import CLIENT, Client
from sandlot.server.sandboxes.machines import ID_LENGTH
from sandlot.server.teams.tokens import Tokens

_ENVD = b"%d" % ENVD_PORT
_PORT = "port"
_OTHER_ROUTES = envd.RPC_PATHS | {"/files", "/envs", "/health", monitor.PATH}
_FAILED = "the server failed; see its log"
_SANDBOX_HOST = re.compile(rb"(\d{1,5})-([a-z0-9]{%d})\." % ID_LENGTH)
_SANDBOX_ID = re.compile(rb"[a-z0-9]{1,64}")
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")

log = logging.getLogger(__name__)


class _Address(NamedTuple):
    sandbox_id: str
    port: int
    by_host: bool


class App:
    def __init__(self, services: Services, log_requests: bool) -> None:
        self._monitor = monitor.Monitor(services, log_requests)
        keys, tokens = services.keys, services.tokens
        self._fleet = services.fleet
        self._ready = services.controls.ready
        self._keys = keys
        self._tokens = tokens
        self._build_files = BuildFiles(
            services.builds,
            services.templates,
            keys,
            tokens,
            services.site,
            services.folder.scratch,
        )
        self._control = control.application(services, self._build_files)
        self._volume_content = volume_content.VolumeContent(services.volumes, keys, tokens)
        self._ports = services.ports
        self._envd = envd.Envd()
        self.router = services.member and Router(services.member, services)
        self._interpreter = interpreter.Interpreter(
            services.fleet, services.controls, tokens, services.stopping
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, arrived, headers = False, time.perf_counter(), dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if errand := scope.get(ERRAND):
            request_id = (errand.get("request_id") or "").encode()
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(8).hex().encode()
        CALL.set(call := Call(request_id.decode()))
        address = None

        async def noting_send(message: Message) -> None:
            nonlocal started
            if scope.get(FORWARDED):  # the node that answers it does the rest
                started = True
            elif not started:
                started, route = True, _route(scope, address)
                if route != _PORT:  # whose answers, and whose paths, are the guest's own
                    said = message.get("headers", ())
                    message = {**message, "headers": [*said, (b"x-request-id", request_id)]}
                path, seconds = (
                    route if route == _PORT else scope["path"],
                    time.perf_counter() - arrived,
                )
                self._monitor.answered(scope["method"], route, path, message["status"], seconds)
            await send(message)

        is_grpc = grpc.is_call(scope)
        try:
            if is_grpc and not envd.is_rpc(scope["path"]):
                raise Unsupported("the services are process.Process and filesystem.Filesystem")
            address = _address(scope["path"], headers)
            call.sandbox_id = address and address.sandbox_id
            if self.router:
                local = partial(self._serve, address, headers)
                await self.router.route(call.sandbox_id, local, scope, receive, noting_send)
            else:
                await self._serve(address, headers, scope, receive, noting_send)
        except SandlotError as error:
            if started:  # returning now cuts the connection, which is all that can still be said
                log.warning("%s %s was cut short: %s", scope["method"], scope["path"], error)
            elif is_grpc:
                refusal = errors.to_connect(error)
                await grpc.refuse(refusal.code, refusal.message, self._tokens.mark, noting_send)
            else:
                await _refusal(error, scope, address)(scope, receive, noting_send)
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["path"])
            if is_grpc and not started:
                await grpc.refuse(Code.INTERNAL, _FAILED, self._tokens.mark, noting_send)
            elif not started:
                await errors.rest_error(500, _FAILED)(scope, receive, noting_send)

    async def _serve(
        self,
        address: _Address | None,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        if address and address.port != ENVD_PORT:
            await self._to_port(address, scope, receive, send)
        elif address:
            await self._to_sandbox(address.sandbox_id, headers, scope, receive, send)
        elif grpc.is_call(scope) or scope["path"] == "/files":
            await self._to_sandbox(None, headers, scope, receive, send)
        elif scope["path"].startswith(volume_content.PREFIX):
            await self._volume_content.serve(scope, receive, send)
        elif self._build_files.serves(scope):
            await self._build_files.serve(scope, receive, send)
        else:
            await self._to_control_plane(headers, scope, receive, send)

    async def _to_port(self, address: _Address, scope: Scope, receive: Receive, send: Send) -> None:
        _client(scope)
        if address.port == interpreter.PORT:
            await self._interpreter.serve(address.sandbox_id, scope, receive, send)
        else:
            sandbox = await self._fleet.reach(address.sandbox_id)
            await self._ports.serve(sandbox, address.port, address.by_host, scope, receive, send)

    async def _to_sandbox(
        self,
        sandbox_id: str | None,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        route = scope["method"], scope["path"]
        if route == ("OPTIONS", "/files"):
            return await files.preflight()(scope, receive, send)
        if sandbox_id and route == ("GET", "/health"):
            await self._ready(await self._fleet.reach(sandbox_id), may_wake=False)
            return await Response(status_code=204)(scope, receive, send)

        token = headers.get(b"x-access-token")
        if not (sandbox_id and token):
            sandbox_id = self._signer(scope, sandbox_id)
        elif not self._tokens.grants_access(sandbox_id, token):
            raise Unauthenticated("X-Access-Token is not this sandbox's token")
        sandbox = await self._fleet.reach(sandbox_id)
        await self._ready(sandbox, may_wake=headers.get(b"sandlot-wake") != b"false")
        if scope["method"] == "GET" and scope["path"].startswith(frames.PATH):
            port = _port(scope["path"].removeprefix(frames.PATH).encode())
            return await self._ports.forward(sandbox, port, _client(scope))
        return await self._envd.serve(sandbox, scope, receive, send)

    def _signer(self, scope: Scope, sandbox_id: str | None) -> str:
        """A signed URL need not name its sandbox, which is then found by trying every token."""
        url = files.signed_url(scope)
        if url is None:
            raise Unauthenticated(
                "this needs the sandbox's token in X-Access-Token, or a signed URL"
            )
        if sandbox_id:
            tokens = [(sandbox_id, self._tokens.derive("access", sandbox_id))]
        else:
            tokens = [(each.id, each.access_token) for each in self._fleet.sandboxes.values()]
        if (signer := url.signer(tokens)) is None:
            raise Unauthenticated("the signature is wrong, or its sandbox has ended")
        if url.expiration and int(url.expiration) < time.time():
            raise Unauthenticated("signature is already expired")
        return signer

    async def _to_control_plane(
        self, headers: dict[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        if scope["path"] == "/health" and scope["method"] in ("GET", "HEAD"):
            return await JSONResponse({"status": "ok", "version": __version__})(
                scope, receive, send
            )
        if (scope["method"], scope["path"]) == ("GET", monitor.PATH):
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            bearer = {b"x-api-key": key} if scheme.lower() == b"bearer" else {}
            self._keys.admit(bearer | headers).require_admin("read the metrics")
            return await (await self._monitor.response())(scope, receive, send)
        if dashboard.serves(scope):
            return await (await dashboard.file(scope["path"], headers))(scope, receive, send)
        signing_in = (scope["method"], scope["path"]) == ("POST", dashboard.SESSIONS)
        scope["caller"] = self._keys.admit(headers, take_ticket=signing_in)
        body = await read_body(receive, MAX_BODY_BYTES)
        if not (signing_in or self._keys.is_valid(headers[b"x-api-key"])):
            raise Unauthenticated("the API key was revoked while the request was arriving")
        if body is not None:

            async def replay() -> Message:
                return {"type": "http.request", "body": body}

            await self._control(scope, replay, send)
        return None


def _route(scope: Scope, address: _Address | None) -> str:
    """One of a fixed few, whatever the request says."""
    if address and address.port != ENVD_PORT:
        return "interpreter" if address.port == interpreter.PORT else _PORT
    if route := scope.get("route"):
        return str(route.path_format)
    if (path := scope["path"]) in _OTHER_ROUTES:
        return str(path)
    return "volume content" if path.startswith(volume_content.PREFIX) else "other"


def _client(scope: Scope) -> Client:
    if CLIENT not in scope:
        raise Unsupported("sandboxes' ports are not served on the gRPC port")
    client: Client = scope[CLIENT]
    return client


def _port(digits: bytes) -> int:
    if not (digits.isdigit() and len(digits) <= 5 and 0 < int(digits) < 65536):
        raise InvalidArgument("a sandbox's port must be a number from 1 to 65535")
    return int(digits)


def _address(path: str, headers: dict[bytes, bytes]) -> _Address | None:
    if host := _SANDBOX_HOST.match(headers.get(b"host", b"").lower()):
        port, sandbox_id = host.groups()
    else:
        port, sandbox_id = headers.get(b"e2b-sandbox-port"), headers.get(b"e2b-sandbox-id")
        if b"x-api-key" in headers and path.startswith("/sandboxes/") and port in (None, _ENVD):
            return None  # e2b 2.20 sends the routing headers with its connect call too
    if port is None and sandbox_id is None:
        # After its connect call, e2b 2.20 sends nothing but the token.
        sandbox_id = Tokens.claimed_sandbox(headers.get(b"x-access-token", b""))
        for_envd = path in ("/files", "/health") or envd.is_rpc(path)
        if not (sandbox_id and for_envd) or b"x-api-key" in headers:
            return None
        port = _ENVD
    if not (port and sandbox_id):
        raise InvalidArgument("E2b-Sandbox-Id and E2b-Sandbox-Port must be sent together")
    if not _SANDBOX_ID.fullmatch(sandbox_id):
        raise InvalidArgument("E2b-Sandbox-Id is not a sandbox's id")
    return _Address(sandbox_id.decode(), _port(port), by_host=host is not None)


def _refusal(error: SandlotError, scope: Scope, address: _Address | None) -> Response:
    response = errors.to_rest(error, **({"sandboxId": address.sandbox_id} if address else {}))
    if address and address.port != ENVD_PORT:
        from_browser = b"text/html" in dict(scope["headers"]).get(b"accept", b"")
        return errors.to_page(error) if from_browser else response
    # Clients know a sandbox's absence by the REST shape, on any route.
    if address and envd.is_rpc(scope["path"]) and response.status_code != 502:
        return errors.to_connect_response(error)
    if scope["path"] == "/files":
        response.headers.update(files.CROSS_ORIGIN)
    return response
