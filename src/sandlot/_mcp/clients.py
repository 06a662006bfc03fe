"""Which workspace a request is for.

On stdio there is one client. Over HTTP, protocol versions up to 2025-11-25 have sessions. Later
ones have none, and nothing else tells two clients apart, so there each call names its workspace.
"""

import asyncio
import secrets
from typing import Any

from mcp.server import ServerRequestContext
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from sandlot._mcp.workspace import Refusal, Source, Workspace

SESSION_HEADER = "mcp-session-id"
ARGUMENT = "workspace"
ARGUMENT_SCHEMA = {
    "type": "string",
    "description": 'Which sandbox to use. Pass "new" in your first call, and in every later one '
    "the value that it returned.",
}
_PAUSE_AFTER_SECONDS = 1800  # an HTTP client can go away without a word

Request = ServerRequestContext[Any, Any]


class Clients:
    def __init__(self, source: Source, over_http: bool) -> None:
        self._source = source
        self._only = Workspace(source) if source.sandbox_id or not over_http else None
        self._by_session: dict[str, Workspace] = {}
        self._by_handle: dict[str, Workspace] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._closed = False
        if self._only and source.sandbox_id:
            self._only.attach()

    @staticmethod
    def _session(request: Request) -> str | None:
        # Only in these versions has the transport checked that it gave out this id.
        if request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS and request.request:
            session: str | None = request.request.headers.get(SESSION_HEADER)
            return session
        return None

    def needs_handle(self, request: Request) -> bool:
        return not (self._only or self._session(request))

    def find(self, request: Request, handle: object) -> tuple[Workspace, str | None]:
        """The workspace, and its handle if the client has yet to be told that."""
        if self._closed:
            raise Refusal("The MCP server is stopping.")
        if self._only:
            return self._only, None
        if session := self._session(request):
            if session not in self._by_session:
                self._by_session[session] = Workspace(self._source, _PAUSE_AFTER_SECONDS)
            return self._by_session[session], None
        if handle == "new":
            fresh = f"w{secrets.token_hex(12)}"
            self._by_handle[fresh] = Workspace(self._source, _PAUSE_AFTER_SECONDS)
            return self._by_handle[fresh], fresh
        if not (isinstance(handle, str) and handle in self._by_handle):
            raise Refusal(
                f'`{ARGUMENT}` must be a value that an earlier call returned, or "new" for an empty'
                " sandbox. Workspaces end when the MCP server does."
            )
        return self._by_handle[handle], None

    def _end(self, workspace: Workspace) -> None:
        self._closing.add(task := asyncio.create_task(workspace.close()))
        task.add_done_callback(self._closing.discard)

    def end_session(self, session: str) -> None:
        if workspace := self._by_session.pop(session, None):
            self._end(workspace)

    async def close(self) -> None:
        self._closed = True
        for workspace in (self._only, *self._by_session.values(), *self._by_handle.values()):
            if workspace:
                self._end(workspace)
        await asyncio.gather(*self._closing)
