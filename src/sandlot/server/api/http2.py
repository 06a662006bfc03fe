"""Hypercorn's HTTP/2 protocol, with the flow control and the cancellation that it lacks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import h2.events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.task_group import TaskGroup
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.events import Closed, Event
from hypercorn.protocol import events
from hypercorn.protocol.h2 import H2Protocol
from hypercorn.typing import ConnectionState
from priority.priority import PriorityTree, TooManyStreamsError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandlot.server.api.connection import MAX_HEAD_BYTES
from sandlot.server.proxy.client import CLOSED

MAX_STREAMS = 1000
_WINDOW = 256 << 10  # of a request's body that the application has not yet taken
_EXCHANGE = "sandlot.exchange"


class _Exchange:
    """One request. Hypercorn's own queue for a body stops the whole connection when it is full."""

    def __init__(self, acknowledge: Callable[[int], Awaitable[None]]) -> None:
        self.abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.answered = False
        self.unread = bytearray()
        self._acknowledge = acknowledge
        self._ended = self._end_taken = self._closed = False
        self._news = asyncio.Event()

    def add(self, data: bytes, *, last: bool) -> None:
        self.unread += data
        self._ended = last
        self._news.set()

    def close(self) -> None:
        self._closed = True
        self._news.set()
        if not self.answered:
            self.abandoned.set_result(None)

    async def receive(self) -> Message:
        while not self._closed:
            if self.unread or self._ended != self._end_taken:
                body, self._end_taken = bytes(self.unread), self._ended
                self.unread.clear()
                await self._acknowledge(len(body))
                return {"type": "http.request", "body": body, "more_body": not self._end_taken}
            self._news.clear()
            await self._news.wait()
        return {"type": "http.disconnect"}


class Protocol(H2Protocol):
    """`on_idle` is told whenever the connection gains its first request, or loses its last."""

    def __init__(
        self,
        app: ASGIApp,
        tasks: TaskGroup,
        send: Callable[[Event], Awaitable[None]],
        on_idle: Callable[[bool], None],
    ) -> None:
        async def serve(scope: Scope, _receive: Receive, respond: Send) -> None:
            exchange: _Exchange = scope[_EXCHANGE]

            async def respond_if_wanted(message: Message) -> None:
                if not exchange.abandoned.done():  # connectrpc ends a cancelled call with "OK"
                    await respond(message)

            await app(scope, exchange.receive, respond_if_wanted)

        config = Config()
        config.h2_max_concurrent_streams = MAX_STREAMS
        config.h2_max_header_list_size = MAX_HEAD_BYTES
        config.keep_alive_max_requests = 1 << 31  # more than a connection has stream ids
        config.include_server_header = False
        wrapped, state = ASGIWrapper(cast(Any, serve)), ConnectionState({})
        super().__init__(
            wrapped, config, WorkerContext(None), tasks, state, False, None, None, send
        )
        # A stream stays in the tree for a moment after it has closed.
        self.priority = PriorityTree(maximum_streams=2 * MAX_STREAMS + 1)
        self._exchanges: dict[int, _Exchange] = {}
        self._on_idle = on_idle

    async def open(self) -> None:
        await self.initiate()
        self.connection.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
        # Twice what all streams can hold, since h2 gives a window back only by halves.
        self.connection.increment_flow_control_window(2 * MAX_STREAMS * _WINDOW)
        await self._flush()

    async def _handle_events(self, happened: list[h2.events.Event]) -> None:
        for event in happened:
            if self.closed:
                return
            match event:
                case h2.events.RequestReceived():
                    await self._begin(event)
                case h2.events.DataReceived(stream_id=stream_id):
                    unkept = event.flow_controlled_length
                    if exchange := self._exchanges.get(stream_id):
                        exchange.add(event.data, last=False)
                        unkept -= len(event.data)
                    self.connection.acknowledge_received_data(unkept, stream_id)
                case h2.events.StreamEnded(stream_id=stream_id):
                    if exchange := self._exchanges.get(stream_id):
                        exchange.add(b"", last=True)
                case h2.events.PriorityUpdated():
                    pass
                case _:
                    await super()._handle_events([event])
        await self._flush()

    async def _begin(self, request: h2.events.RequestReceived) -> None:
        stream_id, headers = request.stream_id, dict(request.headers)
        line = headers[b":method"] + headers.get(b":path", b"")
        if headers[b":method"].upper() == b"CONNECT" or not line.isascii():
            self._reset(stream_id, ErrorCodes.PROTOCOL_ERROR)
            return

        async def acknowledge(size: int) -> None:
            self.connection.acknowledge_received_data(size, stream_id)
            await self._flush()

        try:
            await self._create_stream(request)  # the application's task has yet to run
        except TooManyStreamsError:  # a flood of requests, each reset at once
            self.streams.pop(stream_id)
            await self.send(Closed())
            return
        exchange = self._exchanges[stream_id] = _Exchange(acknowledge)
        scope = cast(Scope, self.streams[stream_id].scope)
        scope.update({_EXCHANGE: exchange, CLOSED: exchange.abandoned})
        scope["headers"].append((b"te", b"trailers"))  # or Hypercorn drops the status
        self._on_idle(False)

    async def stream_send(self, event: events.Event) -> None:
        exchange = self._exchanges.get(event.stream_id)
        if exchange is None:
            return
        if isinstance(event, events.EndBody):
            if not exchange.answered:
                exchange.answered = True
                with suppress(ProtocolError):
                    self.connection.end_stream(event.stream_id)
            return
        await super().stream_send(event)
        if isinstance(event, events.Trailers):
            exchange.answered = True
        elif isinstance(event, events.Body) and event.stream_id in self._exchanges:
            # Hypercorn lets a sender go on whenever the client's window is nearly shut.
            await self.stream_buffers[event.stream_id].drain()

    async def _close_stream(self, stream_id: int) -> None:
        await super()._close_stream(stream_id)
        if (exchange := self._exchanges.pop(stream_id, None)) is None:
            return
        exchange.close()
        if buffer := self.stream_buffers.get(stream_id):
            await buffer.close()
            self.priority.unblock(stream_id)  # so that the sending task forgets it
        # This stops a client that is still sending, and marks an answer that was cut short.
        self._reset(
            stream_id, ErrorCodes.NO_ERROR if exchange.answered else ErrorCodes.INTERNAL_ERROR
        )
        self.connection.acknowledge_received_data(len(exchange.unread), stream_id)
        if not self._exchanges:
            self._on_idle(True)
        await self._flush()

    def _reset(self, stream_id: int, code: ErrorCodes) -> None:
        stream = self.connection.streams.get(stream_id)
        if stream and not stream.closed:
            with suppress(ProtocolError):  # the connection has closed
                self.connection.reset_stream(stream_id, code)
