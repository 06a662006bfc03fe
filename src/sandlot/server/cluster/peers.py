"""Has another node answer a request."""

import asyncio
import json
import socket
import ssl
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope, Send

from sandlot.server.cluster import wire as frames
from sandlot.server.cluster.nodes import Nodes
from sandlot.server.cluster.wire import Frame, Wire
from sandlot.server.egress.streams import join
from sandlot.server.errors import Unavailable
from sandlot.server.proxy.client import CLIENT, CLOSED

_CARRIED = ("method", "path", "raw_path", "query_string", "headers", "scheme", "http_version")
_DIAL_SECONDS = 2
_MOST_IDLE = 8  # connections to each node


class NotServed(Exception):
    """The node did nothing with the request, which can be sent again."""


@dataclass(frozen=True, slots=True)
class Parcel:
    """A request, of which only the first message has been read."""

    scope: Scope
    first: Message
    rest: Receive

    def receiver(self) -> Receive:
        waiting = [self.first]

        async def receive() -> Message:
            return waiting.pop() if waiting else await self.rest()

        return receive


class Peers:
    def __init__(self, nodes: Nodes, tls: ssl.SSLContext) -> None:
        self._nodes = nodes
        self._tls = tls
        self._idle: defaultdict[str, list[Wire]] = defaultdict(list)
        self._busy: dict[Wire, str] = {}

    def cut(self, node: str) -> None:
        """A node that has died sends no reset."""
        busy = [wire for wire, name in self._busy.items() if name == node]
        for wire in (*self._idle.pop(node, ()), *busy):
            wire.reset()

    def in_use(self) -> set[str]:
        return {*self._idle, *self._busy.values()}

    async def _open(self, node: str) -> Wire:
        while idle := self._idle[node]:
            if not (wire := idle.pop()).ended:
                return wire
        if not (report := self._nodes.reports.get(node)):
            raise NotServed
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                loop = asyncio.get_running_loop()
                transport, wire = await loop.create_connection(Wire, report.host, report.port)
                try:
                    transport.get_extra_info("socket").setsockopt(
                        socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1
                    )
                    await wire.start_tls(self._tls, None)
                except BaseException:
                    wire.reset()
                    raise
        except OSError as error:
            raise NotServed from error
        return wire

    async def forward(
        self, node: str, parcel: Parcel, errand: Mapping[str, object], send: Send
    ) -> None:
        """`errand` is for the other node's router. Raises NotServed, or else Unavailable."""
        scope, first, wire = parcel.scope, parcel.first, await self._open(node)
        client, closed = scope.get(CLIENT), scope[CLOSED]
        said = {name: scope[name] for name in _CARRIED} | {"client": scope.get("client")}
        said |= {"server": scope.get("server"), "errand": {**errand, "node": node}}
        said |= {"extensions": scope.get("extensions"), "offer": client and [client.offer]}
        sending: asyncio.Task[None] | None = None
        is_reusable = False

        def hang_up(_closed: object) -> None:
            if not is_reusable:  # the call may have been queued just before the answer ended
                wire.reset()

        self._busy[wire] = node
        closed.add_done_callback(hang_up)
        try:
            body = frames.body_frames(first.get("body", b""), first.get("more_body", False))
            await wire.write(frames.json_frame(Frame.REQUEST, said) + body)
            while True:
                kind, payload = await wire.receive()
                if kind in (Frame.BODY, Frame.LAST_BODY):
                    more = kind == Frame.BODY
                    await send({"type": "http.response.body", "body": payload, "more_body": more})
                elif kind in (Frame.RESPONSE, Frame.TRAILERS):
                    message = json.loads(payload)
                    await send(message | {"headers": frames.headers_of(message.get("headers", ()))})
                elif kind == Frame.WANTED:
                    sending = asyncio.create_task(_send_body(parcel.rest, wire))
                elif kind == Frame.TAKEN_OVER and client:
                    wire.tunnel()
                    closed.remove_done_callback(hang_up)
                    with client.take_over() as outside:
                        return await join(outside, wire)
                else:
                    is_reusable = True
                    if kind == Frame.NOT_HERE:
                        raise NotServed
                    return None
        except OSError as error:
            if not closed.done():
                raise Unavailable(f"the connection to node {node} broke; try again") from error
        finally:
            closed.remove_done_callback(hang_up)
            del self._busy[wire]
            if sending:
                sending.cancel()
            if is_reusable and len(self._idle[node]) < _MOST_IDLE:
                self._idle[node].append(wire)
            else:
                wire.reset()


async def _send_body(receive: Receive, wire: Wire) -> None:
    with suppress(OSError):
        while (message := await receive())["type"] == "http.request":
            more = message.get("more_body", False)
            await wire.write(frames.body_frames(message.get("body", b""), more))
            if not more:
                return
        wire.reset()
