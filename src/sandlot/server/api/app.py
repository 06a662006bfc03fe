"""Sends each request to a sandbox or to the control plane, once it has shown a credential."""

import asyncio
import logging
import re
import time

from connectrpc.code import Code
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from sandlot import __version__
from sandlot.server.api import control, envd, errors, files, grpc
from sandlot.server.errors import (
    DeadlineExceeded,
    InvalidArgument,
    SandlotError,
    TooLarge,
    Unauthenticated,
    Unsupported,
)
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.pool import ID_LENGTH
from sandlot.server.secrets import Secrets
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens

ENVD_PORT = b"49983"
MAX_BODY_BYTES = 1 << 20
_BODY_SECONDS = 60
_FAILED = "the server failed; see its log"
_SANDBOX_HOST = re.compile(rb"(\d{1,5})-([a-z0-9]{%d})\." % ID_LENGTH)
_SANDBOX_ID = re.compile(rb"[a-z0-9]{1,64}")

log = logging.getLogger(__name__)


class App:
    def __init__(
        self,
        fleet: Fleet,
        secrets: Secrets,
        keys: Keys,
        tokens: Tokens,
        domain: str,
        grpc_port: int | None,
    ) -> None:
        self._fleet = fleet
        self._keys = keys
        self._tokens = tokens
        self._control = control.application(fleet, secrets, tokens, domain, grpc_port)
        self._envd = envd.Envd()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def noting_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        headers = dict(scope["headers"])
        sandbox_id = None
        is_grpc = grpc.is_call(scope)
        try:
            if is_grpc and not envd.is_rpc(scope["path"]):
                raise Unsupported("the services are process.Process and filesystem.Filesystem")
            if sandbox_id := _addressed_sandbox(scope["path"], headers):
                await self._to_sandbox(sandbox_id, headers, scope, receive, noting_send)
            elif is_grpc or scope["path"] == "/files":
                await self._to_sandbox(None, headers, scope, receive, noting_send)
            else:
                await self._to_control_plane(headers, scope, receive, noting_send)
        except SandlotError as error:
            if started:  # returning now cuts the connection, which is all that can still be said
                log.warning("%s %s was cut short: %s", scope["method"], scope["path"], error)
            elif is_grpc:
                refusal = errors.to_connect(error)
                await grpc.refuse(refusal.code, refusal.message, self._tokens.mark, send)
            else:
                await _refusal(error, scope, sandbox_id)(scope, receive, send)
        except Exception:
            log.exception("%s %r failed", scope["method"], scope["path"])
            if is_grpc and not started:
                await grpc.refuse(Code.INTERNAL, _FAILED, self._tokens.mark, send)
            elif not started:
                await errors.rest_error(500, _FAILED)(scope, receive, send)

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
            await self._fleet.reach(sandbox_id)
            return await Response(status_code=204)(scope, receive, send)

        token = headers.get(b"x-access-token")
        if not (sandbox_id and token):
            sandbox_id = self._signer(scope, sandbox_id)
        elif not self._tokens.grants_access(sandbox_id, token):
            raise Unauthenticated("X-Access-Token is not this sandbox's token")
        return await self._envd.serve(await self._fleet.reach(sandbox_id), scope, receive, send)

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
        scope["team_id"] = self._keys.team_of(headers.get(b"x-api-key"))
        control.refuse_if_planned(scope["path"])
        body = await _read_body(receive)
        if body is not None:

            async def replay() -> Message:
                return {"type": "http.request", "body": body}

            await self._control(scope, replay, send)
        return None


def _addressed_sandbox(path: str, headers: dict[bytes, bytes]) -> str | None:
    if host := _SANDBOX_HOST.match(headers.get(b"host", b"")):
        port, sandbox_id = host.groups()
    elif b"x-api-key" in headers and path.startswith("/sandboxes/"):
        return None  # e2b 2.20 sends the routing headers with its connect call too
    else:
        port, sandbox_id = headers.get(b"e2b-sandbox-port"), headers.get(b"e2b-sandbox-id")
    if port is None and sandbox_id is None:
        # After its connect call, e2b 2.20 sends nothing but the token.
        sandbox_id = Tokens.claimed_sandbox(headers.get(b"x-access-token", b""))
        for_envd = path in ("/files", "/health") or envd.is_rpc(path)
        if not (sandbox_id and for_envd) or b"x-api-key" in headers:
            return None
        port = ENVD_PORT
    if not (port and sandbox_id):
        raise InvalidArgument("E2b-Sandbox-Id and E2b-Sandbox-Port must be sent together")
    if not _SANDBOX_ID.fullmatch(sandbox_id):
        raise InvalidArgument("E2b-Sandbox-Id is not a sandbox's id")
    if port != ENVD_PORT:
        raise Unsupported("Sandlot does not yet serve sandboxes' ports or the code interpreter")
    return sandbox_id.decode()


def _refusal(error: SandlotError, scope: Scope, sandbox_id: str | None) -> Response:
    response = errors.to_rest(error, **({"sandboxId": sandbox_id} if sandbox_id else {}))
    # Clients know a sandbox's absence by the REST shape, on any route.
    if sandbox_id and envd.is_rpc(scope["path"]) and response.status_code != 502:
        return errors.to_connect_response(error)
    if scope["path"] == "/files":
        response.headers.update(files.CROSS_ORIGIN)
    return response


async def _read_body(receive: Receive) -> bytes | None:
    """None if the client went away."""
    body: bytes = b""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += bytes(message["body"])
                if len(body) > MAX_BODY_BYTES:
                    raise TooLarge(f"the request's body is larger than {MAX_BODY_BYTES >> 20} MiB")
                if not message["more_body"]:
                    return body
    except TimeoutError:
        raise DeadlineExceeded(
            f"the request's body took over {_BODY_SECONDS} s to arrive"
        ) from None
    return None
