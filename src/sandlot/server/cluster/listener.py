"""Answers the requests that other nodes forward, as if their clients had come here."""

import asyncio
import contextvars
import json
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from starlette.types import ASGIApp, Message, Scope

from sandlot.server.cluster import wire as frames
from sandlot.server.cluster.wire import Frame, Wire
from sandlot.server.egress.streams import Stream
from sandlot.server.proxy.client import CLIENT, CLOSED, Client

ERRAND = "sandlot.errand"  # in the scope of a forwarded request
NOT_HERE = "sandlot.not_here"  # the application sets it there, in place of answering
_HANDSHAKE_SECONDS = 10
_SHUTDOWN_SECONDS = 1


@asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext
) -> AsyncIterator[None]:
    """Afterwards every stream is cut, not ended, so that its client cannot take it for complete."""
    conversations: dict[asyncio.Task[None], _Conversation] = {}

    class Accepted(Wire):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            conversation = _Conversation(app, self)
            task = asyncio.create_task(conversation.run(), context=contextvars.Context())
            conversations[task] = conversation
            task.add_done_callback(conversations.pop)

    server = await asyncio.get_running_loop().create_server(
        Accepted, sock=listener, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS, backlog=2048
    )
    try:
        yield
    finally:
        server.close()
        for conversation in conversations.values():
            conversation.finish()
        for seconds in (_SHUTDOWN_SECONDS, _HANDSHAKE_SECONDS):
            if conversations:
                await asyncio.wait(conversations, timeout=seconds)
            for conversation in conversations.values():
                conversation.wire.reset()


class _Conversation:
    def __init__(self, app: ASGIApp, wire: Wire) -> None:
        self.wire = wire
        self._app = app
        self._is_busy = self._is_last = False

    def finish(self) -> None:
        self._is_last = True
        if not self._is_busy:
            self.wire.reset()

    async def run(self) -> None:
        try:
            with suppress(OSError):
                while not self._is_last:
                    kind, payload = await self.wire.receive()
                    if kind == Frame.REQUEST:  # the others are a body that was not wanted
                        self._is_busy = True
                        exchange = _Exchange(self.wire, await self.wire.receive())
                        # A task, so that each request has context variables of its own.
                        await asyncio.create_task(exchange.serve(self._app, json.loads(payload)))
                        self._is_busy = False
        finally:
            self.wire.close()


class _Exchange:
    def __init__(self, wire: Wire, first: tuple[int, bytes]) -> None:
        self._wire = wire
        self._first: tuple[int, bytes] | None = first
        self._has_more = self._must_ask = first[0] == Frame.BODY
        self._reading = asyncio.Lock()
        self._answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unsent = b""
        self._is_taken_over = False

    async def serve(self, app: ASGIApp, said: Scope) -> None:
        wire, offer = self._wire, said.pop("offer")
        scope: dict[str, Any] = {**said, "type": "http"}
        scope["asgi"] = {"version": "3.0", "spec_version": "2.3"}
        scope |= {name: said[name].encode("latin-1") for name in ("raw_path", "query_string")}
        scope |= {"headers": frames.headers_of(said["headers"]), "root_path": ""}
        scope |= {name: said[name] and tuple(said[name]) for name in ("client", "server")}
        scope |= {"extensions": said["extensions"] or {}, CLOSED: wire.lost}
        scope[ERRAND] = scope.pop("errand")
        if offer:
            offered = offer[0] and offer[0].encode("latin-1")
            scope[CLIENT] = Client(offered, wire.lost, wire.reset, self._take_over)
        try:
            await app(scope, self._receive, self._send)
        finally:
            if not self._answered.done():
                self._answered.set_result(None)
        if self._is_taken_over:
            raise ConnectionAbortedError
        self._queue(frames.frame(Frame.NOT_HERE if scope.get(NOT_HERE) else Frame.DONE))
        self._flush()

    async def _receive(self) -> Message:
        async with self._reading:
            part, self._first = self._first, None
            if part is None and self._has_more and not self._answered.done():
                with suppress(OSError):
                    if self._must_ask:
                        self._must_ask = False
                        self._queue(frames.frame(Frame.WANTED))
                    part = await self._wire.receive()
            if part:
                self._has_more = part[0] == Frame.BODY
                return {"type": "http.request", "body": part[1], "more_body": self._has_more}
        await asyncio.wait([self._wire.lost, self._answered], return_when="FIRST_COMPLETED")
        return {"type": "http.disconnect"}

    def _queue(self, data: bytes) -> None:
        """What one turn of the loop says goes in one write."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += data

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data and not self._wire.transport.is_closing():
            self._wire.transport.write(data)

    async def _send(self, message: Message) -> None:
        if message["type"] != "http.response.body":
            kind = Frame.RESPONSE if message["type"] == "http.response.start" else Frame.TRAILERS
            headers = [*message.get("headers", ())]
            return self._queue(frames.json_frame(kind, {**message, "headers": headers}))
        more = message.get("more_body", False)
        self._queue(frames.body_frames(bytes(message.get("body", b"")), more))
        if not (more or self._answered.done()):
            self._answered.set_result(None)
        if len(self._unsent) > 1 << 14:
            self._flush()
        with suppress(OSError):  # as with any client, `send` does not fail
            await self._wire.drain()
        return None

    @contextmanager
    def _take_over(self) -> Iterator[Stream]:
        self._is_taken_over = True
        self._queue(frames.frame(Frame.TAKEN_OVER))
        self._flush()
        self._wire.tunnel()
        try:
            yield self._wire
        finally:
            self._wire.reset()
