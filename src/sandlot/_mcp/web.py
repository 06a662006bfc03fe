"""Streamable HTTP, and who may use it."""

import hmac
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from sandlot._mcp.clients import SESSION_HEADER, Clients

PATH = "/mcp"
_MAX_REQUEST_BYTES = 32 << 20


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    token: str
    names: frozenset[str]
    """What `Host` may be, besides an address."""

    def _is_own(self, authority: str) -> bool:
        """A page that has rebound its name to this machine still sends that name."""
        try:
            name = urlsplit(f"//{authority}").hostname or ""
            return name in self.names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def refusal(self, path: str, headers: Headers) -> Response | None:
        if not self._is_own(headers.get("host", "")):
            return PlainTextResponse("To use this name, pass it to --allow-host.\n", 421)
        if "origin" in headers:
            return PlainTextResponse("Web pages cannot use this server.\n", 403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            message = "Send the token that `sandlot mcp` was given, or printed, as a bearer.\n"
            return PlainTextResponse(message, 401, {"www-authenticate": "Bearer"})
        if path.removesuffix("/") != PATH:
            return PlainTextResponse(f"The MCP server is at {PATH}.\n", 404)
        return None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # On a signal it would wait for the clients' open streams, which never end.


async def serve(server: Server[Any], clients: Clients, listener: Listener) -> None:
    sessions = StreamableHTTPSessionManager(
        server, session_idle_timeout=None, max_request_body_size=_MAX_REQUEST_BYTES
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)

        async def watching(message: Message) -> None:
            if scope["method"] == "DELETE" and 200 <= message.get("status", 0) < 300:
                clients.end_session(headers.get(SESSION_HEADER, ""))
            await send(message)

        refusal = listener.refusal(scope["path"], headers)
        await (refusal or sessions.handle_request)(scope, receive, watching)

    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, proxy_headers=False)
    async with sessions.run():
        await _Uvicorn(config).serve([listener.socket])
