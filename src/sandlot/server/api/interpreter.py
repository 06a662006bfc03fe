"""The routes that E2B's clients expect of the code interpreter's port."""

import asyncio
import hmac
from contextlib import suppress
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from sandlot.server.api import errors
from sandlot.server.api.receiving import read_body, while_connected
from sandlot.server.api.requests import Request
from sandlot.server.errors import (
    Interrupted,
    InvalidArgument,
    NotFound,
    SandboxUnreachable,
    SandlotError,
    Unauthenticated,
)
from sandlot.server.interpreter.contexts import Contexts
from sandlot.server.interpreter.languages import Cell
from sandlot.server.interpreter.registry import Context
from sandlot.server.interpreter.transcript import error_line, line
from sandlot.server.proxy.admission import TOKEN_HEADER
from sandlot.server.sandboxes import inputs
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.teams.tokens import Tokens

PORT = 49999
MAX_CELL_BYTES = 16 << 20
_KEEPALIVE_SECONDS = 5
_READ_AHEAD = 64 << 10
_END, _KEEPALIVE = line("end_of_execution"), line("keepalive")
_HEADERS = [
    (b"content-type", b"application/x-ndjson"),
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"sandbox"),
    (b"x-accel-buffering", b"no"),
]

Body = TypeVar("Body", bound=BaseModel)


class Execute(Request):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: Annotated[dict[str, str], Field(max_length=inputs.MAX_VARIABLES)] | None = None


class NewContext(Request):
    language: str | None = None
    cwd: str | None = None
    user: str | None = None


class _Lines:
    """The status is held back until there is a line, so that a refusal can still be one."""

    def __init__(self, send: Send, keepalive: float) -> None:
        self.started = False
        self._send = send
        self._keepalive = keepalive
        self._ticking: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(keepalive, self._tick)

    def _tick(self) -> None:
        async def keep_alive() -> None:
            while True:
                await self.emit(_KEEPALIVE)
                await asyncio.sleep(self._keepalive)

        self._ticking = asyncio.create_task(keep_alive())

    def stop_ticking(self) -> None:
        self._timer.cancel()
        if self._ticking:
            self._ticking.cancel()

    async def emit(self, lines: bytes, more: bool = True) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        await self._send({"type": "http.response.body", "body": lines, "more_body": more})


class Interpreter:
    def __init__(
        self, fleet: Fleet, controls: Controls, tokens: Tokens, stopping: asyncio.Event
    ) -> None:
        self._fleet = fleet
        self._ready = controls.ready
        self._tokens = tokens
        self._stopping = stopping
        self._contexts: dict[str, Contexts] = {}
        fleet.on_end.append(lambda sandbox: self._contexts.pop(sandbox.id, None))

    def _admit(self, sandbox_id: str, path: str, headers: dict[bytes, bytes]) -> None:
        """E2B's clients send the access token only with a cell."""
        if self._tokens.grants_access(sandbox_id, headers.get(b"x-access-token", b"")):
            return
        if not path.startswith("/contexts"):
            raise Unauthenticated("this needs the sandbox's token in X-Access-Token")
        traffic = self._tokens.derive("traffic", sandbox_id).encode()
        if not hmac.compare_digest(traffic, headers.get(TOKEN_HEADER, b"")):
            raise Unauthenticated(
                "this needs the sandbox's token in X-Access-Token, or its traffic token in "
                "E2B-Traffic-Access-Token"
            )

    async def serve(self, sandbox_id: str, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if (scope["method"], scope["path"]) == ("GET", "/health"):
            await self._ready(await self._fleet.reach(sandbox_id), may_wake=False)
            return await JSONResponse("OK")(scope, receive, send)
        self._admit(sandbox_id, scope["path"], headers)
        sandbox = await self._fleet.reach(sandbox_id)
        await self._ready(sandbox, may_wake=headers.get(b"sandlot-wake") != b"false")
        return await while_connected(scope, self._route(sandbox, headers, scope, receive, send))

    async def _route(
        self,
        sandbox: Sandbox,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        contexts = self._contexts.get(sandbox.id) or Contexts(sandbox)
        self._contexts[sandbox.id] = contexts
        key = inputs.call_key(headers.get(b"idempotency-key"))
        response = Response()
        match scope["method"], *scope["path"].split("/")[1:]:
            case "POST", "execute":
                cell = await _parse(Execute, receive, MAX_CELL_BYTES)
                only_replay = headers.get(b"sandlot-replay") == b"true"
                lines = _Lines(send, _keepalive(headers))
                return await self._execute(contexts, cell, key, only_replay, lines)
            case "GET", "contexts":
                response = JSONResponse([_described(each) for each in await contexts.all()])
            case "POST", "contexts":
                new = await _parse(NewContext, receive, 1 << 20)
                context = await contexts.create(new.language, new.cwd, new.user, key)
                response = JSONResponse(_described(context))
            case "POST", "contexts", context_id, "restart":
                await contexts.restart(await contexts.get(context_id))
            case "DELETE", "contexts", context_id:
                await contexts.remove(await contexts.get(context_id))
            case _:
                route = f"{scope['method']} {scope['path'][:200]}"
                raise NotFound(f"the code interpreter, on port {PORT}, has no route {route}")
        return await response(scope, receive, send)

    async def _execute(
        self, contexts: Contexts, body: Execute, key: int, only_replay: bool, lines: _Lines
    ) -> None:
        try:
            if body.context_id and body.language:
                raise InvalidArgument("give a context or a language, not both")
            context = await (
                contexts.get(body.context_id)
                if body.context_id
                else contexts.default(body.language)
            )
            cell = Cell(body.code, body.env_vars or {})
            if recorder := contexts.sandbox.recorder:
                await recorder.cell(context.language, body.code, key)
            last = await contexts.execute(
                context, cell, key, only_replay, lines.emit, self._stopping
            )
        except SandlotError as error:
            # Clients look into a stream that is cut, and so learn of a pause or an end.
            if not lines.started or isinstance(error, Interrupted | SandboxUnreachable):
                raise
            last = error_line("SandboxError", errors.printable(str(error)))
        finally:
            lines.stop_ticking()
        await lines.emit(last + _END, more=False)


def _keepalive(headers: dict[bytes, bytes]) -> int:
    asked = headers.get(b"keepalive-ping-interval", b"")
    return min(int(asked[:9]) or 1, _KEEPALIVE_SECONDS) if asked.isdigit() else _KEEPALIVE_SECONDS


def _described(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}


async def _parse(model: type[Body], receive: Receive, max_bytes: int) -> Body:
    if (body := await read_body(receive, max_bytes)) is None:
        raise InvalidArgument("the request's body was cut short")
    if len(body) > _READ_AHEAD:
        # uvicorn may have stopped reading. Until it is asked again, it misses a client's leaving.
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await receive()
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        where = ".".join(map(str, first["loc"]))[:200] or "the body"
        raise InvalidArgument(f"{where}: {first['msg']}") from None
