"""In a cluster, takes each request to the node that must answer it.

The node where a request arrives decides. The one that it picks serves it or says that it cannot,
and never passes it on.
"""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandlot.server.api import dashboard, files, grpc, monitor, volume_content
from sandlot.server.api.build_files import UPLOADS
from sandlot.server.api.placing import Placing
from sandlot.server.api.receiving import MAX_BODY_BYTES, read_body
from sandlot.server.api.services import Services
from sandlot.server.calls import CALL
from sandlot.server.cluster.listener import ERRAND, NOT_HERE
from sandlot.server.cluster.member import Member
from sandlot.server.cluster.peers import NotServed, Parcel
from sandlot.server.errors import LimitReached, SandlotError, Unauthenticated, Unavailable
from sandlot.server.model import NO_NODE
from sandlot.server.proxy.client import CLOSED
from sandlot.server.store import sandboxes as rows
from sandlot.server.teams.keys import Caller

FORWARDED = "sandlot.forwarded"  # in a scope, once another node is answering it

_SANDBOX = re.compile(r"(?:/v2|/sandlot/v1)?/sandboxes/([a-z0-9]{1,64})(?:/|$)")
_PATIENCE = 25  # seconds: a pod's restart, and less than a client's own timeout
_REMEMBERED = 100_000
_PLACEMENTS = 4
_BODY_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class _Answer:
    status: int
    messages: list[Message]

    @property
    def body(self) -> bytes:
        return b"".join(each.get("body", b"") for each in self.messages)


async def _first_of(scope: Scope, receive: Receive) -> Message:
    """A body that follows at once travels with its head. A refusal never waits for a later one."""
    if all(name != b"expect" for name, _ in scope["headers"]):  # reading would ask for the body
        with suppress(TimeoutError):
            async with asyncio.timeout(_BODY_SECONDS):
                return await receive()
    return {"type": "http.request", "body": b"", "more_body": True}


class Router:
    """`local` serves a request on this node."""

    def __init__(self, member: Member, services: Services) -> None:
        self._member, self._nodes, self._store = member, member.nodes, member.store
        self._services = services
        self._placing = Placing(member, services)
        self._owners: dict[str, str] = {}  # as last seen, by sandbox
        self._searching = asyncio.Lock()

    async def route(
        self, sandbox_id: str | None, local: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """`sandbox_id` is that of a request for the sandbox itself, and not the control plane."""
        if errand := scope.get(ERRAND):
            try:
                if errand["node"] != self._nodes.own:  # its address is another pod's now
                    raise NotServed
                if errand.get("control"):
                    await self._store.catch_up()
                return await self._here(errand, local, scope, receive, send)
            except NotServed:
                scope[NOT_HERE] = True
                return None
        path = scope["path"]
        if not sandbox_id and (path in ("/health", monitor.PATH) or dashboard.serves(scope)):
            return await local(scope, receive, send)
        if sandbox_id and sandbox_id in self._services.fleet.sandboxes:
            with suppress(NotServed):
                return await self._here({"sandbox": sandbox_id}, local, scope, receive, send)
        is_for_some_sandbox = path == "/files" or grpc.is_call(scope)
        if is_for_some_sandbox and not (sandbox_id := sandbox_id or await self._signer(scope)):
            return await local(scope, receive, send)
        caller = None if sandbox_id else await self._admit(scope)
        if (first := await _first_of(scope, receive))["type"] == "http.request":
            trip = _Trip(Parcel(scope, first, receive), local, send, caller)
            await (self._to_sandbox(trip, sandbox_id) if sandbox_id else self._to_control(trip))
        return None

    async def _admit(self, scope: Scope) -> Caller | None:
        """None for a request that has some other credential, which its route will check."""
        await self._store.catch_up()
        headers, path = dict(scope["headers"]), scope["path"]
        if path == dashboard.SESSIONS:
            return None
        if path.startswith((volume_content.PREFIX, UPLOADS)):
            with suppress(Unauthenticated):
                return await self._services.keys.admit_to_cluster(headers)
            return None
        return await self._services.keys.admit_to_cluster(headers)

    async def _signer(self, scope: Scope) -> str | None:
        """A signed URL need not name its sandbox. Only those that are on a node are tried."""
        if (url := files.signed_url(scope)) is None:
            return None
        tokens = self._services.tokens
        async with self._searching:  # one at a time, since anyone can ask
            ids = await self._store.read(rows.ids_on, None)
            return await asyncio.to_thread(
                url.signer, ((x, tokens.derive("access", x)) for x in ids)
            )

    async def _here(
        self, errand: dict[str, Any], local: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        custody = self._member.custody
        if errand.get("new") and custody.draining:
            raise NotServed
        if not (sandbox_id := errand.get("sandbox")):
            return await local(scope, receive, send)
        self._nodes.require_lease()
        if not await custody.has(sandbox_id, bool(errand.get("take"))):
            raise NotServed
        if not errand.get("keep") and await custody.make_way(sandbox_id):
            raise NotServed
        with custody.visit(sandbox_id):
            return await local(scope, receive, send)

    async def _attempt(self, trip: "_Trip", node: str, **errand: object) -> None:
        parcel = trip.parcel
        if node == self._nodes.own:
            parcel.scope[FORWARDED] = False
            return await self._here(errand, trip.local, parcel.scope, parcel.receiver(), trip.send)
        call, scope = CALL.get(), parcel.scope
        errand |= {"control": trip.is_control, "request_id": call and call.request_id}
        scope[FORWARDED] = True
        try:
            return await self._member.peers.forward(node, parcel, errand, trip.send)
        except BaseException:
            scope[FORWARDED] = False
            raise

    async def _persist(self, trip: "_Trip", attempt: Callable[[], Awaitable[None]]) -> None:
        """A node may be restarting, or a sandbox between two."""
        deadline, wait = time.monotonic() + _PATIENCE, 0.0
        while not trip.parcel.scope[CLOSED].done():
            try:
                return await attempt()
            except NotServed:
                if time.monotonic() > deadline:
                    raise Unavailable("the node that must answer this cannot be reached") from None
            await asyncio.sleep(wait)
            wait = min(0.5, 2 * wait or 0.02)
        return None

    async def _to_sandbox(self, trip: "_Trip", sandbox_id: str) -> None:
        refused: set[str] = set()

        async def attempt() -> None:
            is_here = sandbox_id in self._services.fleet.sandboxes
            node = self._nodes.own if is_here else self._owners.get(sandbox_id)
            if (node := node or await self._store.run(rows.owner, sandbox_id)) is None:
                return await self._attempt(trip, self._nodes.own)  # which says how it ended
            if take := node == NO_NODE:
                node = await self._placing.taker(sandbox_id, trip.wish(), refused)
            if len(self._owners) >= _REMEMBERED:
                self._owners.clear()
            self._owners[sandbox_id] = node
            try:
                keep = node in refused  # a node may make way once, so that this ends
                return await self._attempt(trip, node, sandbox=sandbox_id, take=take, keep=keep)
            except NotServed:
                self._owners.pop(sandbox_id, None)
                if take:
                    refused.add(node)
                raise

        await self._persist(trip, attempt)

    async def hand_over(self, app: ASGIApp, sandbox_id: str) -> None:
        """Has some node take a sandbox that is on none, as any request for it would."""

        async def ignore(_message: Message) -> None:
            pass

        headers = [(b"e2b-sandbox-id", sandbox_id.encode()), (b"e2b-sandbox-port", b"49983")]
        scope = {"type": "http", "method": "GET", "path": "/health", "raw_path": b"/health"}
        scope |= {"query_string": b"", "scheme": "http", "http_version": "1.1"}
        closed = asyncio.get_running_loop().create_future()
        await app({**scope, "headers": headers, CLOSED: closed}, _Trip.whole(b""), ignore)

    async def _to_control(self, trip: "_Trip") -> None:
        scope = trip.parcel.scope
        trip = replace(trip, is_control=True)
        if scope["path"] == "/sandboxes/metrics" and scope["method"] == "GET":
            return await self._gather_metrics(trip)
        if found := _SANDBOX.match(scope["path"]):
            return await self._to_sandbox(trip, found[1])
        if scope["path"] in ("/sandboxes", "/v2/sandboxes") and scope["method"] == "POST":
            return await self._create(trip)

        async def attempt() -> None:
            node = await self._placing.server_of(scope, trip.caller)
            await self._attempt(trip, node or self._nodes.own)

        return await self._persist(trip, attempt)

    async def _ask(self, trip: "_Trip", node: str, **errand: object) -> _Answer:
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        await self._attempt(replace(trip, send=keep), node, **errand)
        return _Answer(messages[0]["status"] if messages else 0, messages)

    async def _create(self, trip: "_Trip") -> None:
        assert trip.caller
        team_id = trip.caller.team_id
        if (body := await read_body(trip.parcel.receiver(), MAX_BODY_BYTES)) is None:
            return None
        whole = {"type": "http.request", "body": body, "more_body": False}
        trip = replace(trip, parcel=replace(trip.parcel, first=whole))
        key = dict(trip.parcel.scope["headers"]).get(b"idempotency-key", b"").decode("latin-1")

        async def earlier() -> str | None:
            return (
                await self._store.run(rows.made_by, team_id, key)
                if key.isprintable() and key
                else None
            )

        tried: set[str] = set()
        answer = None
        while len(tried) < _PLACEMENTS and not (made := await earlier()):
            try:
                node = await self._placing.new(team_id, body, trip.wish(), tried)
            except LimitReached:
                if answer is None:
                    raise
                break
            if node in tried:  # it has the volumes, or was asked for by name
                break
            tried.add(node)
            with suppress(NotServed):
                answer = await self._ask(trip, node, new=True)
                lacks_room = answer.status == 429 and b"team_limit" not in answer.body
                if not (lacks_room or (answer.status in (429, 503) and await earlier())):
                    break
        if made:
            return await self._to_sandbox(trip, made)
        if answer is None:
            raise Unavailable("the node that must start this is draining, or cannot be reached")
        for message in answer.messages:
            await trip.send(message)
        return None

    async def _gather_metrics(self, trip: "_Trip") -> None:
        scope = trip.parcel.scope
        ids = {*Request(scope).query_params.get("sandbox_ids", "").split(",")}
        by_node: defaultdict[str, list[str]] = defaultdict(list)
        if len(ids) <= 100:  # or else the route refuses it
            for each, node in (await self._store.run(rows.owners, ids)).items():
                by_node[node].append(each)
        if not by_node.keys() - {self._nodes.own, NO_NODE}:
            return await self._attempt(trip, self._nodes.own)

        async def of(node: str, wanted: Iterable[str]) -> dict[str, object]:
            query = urlencode({"sandbox_ids": ",".join(wanted)}).encode()
            part = replace(
                trip, parcel=replace(trip.parcel, scope={**scope, "query_string": query})
            )
            with suppress(NotServed, SandlotError):
                answer = await self._ask(part, node)
                return json.loads(answer.body)["sandboxes"] if answer.status == 200 else {}
            return {}

        parts = await asyncio.gather(*(of(*each) for each in by_node.items() if each[0] != NO_NODE))
        merged = {key: value for part in parts for key, value in part.items()}
        return await JSONResponse({"sandboxes": merged})(scope, trip.parcel.rest, trip.send)


@dataclass(frozen=True, slots=True)
class _Trip:
    parcel: Parcel
    local: ASGIApp
    send: Send
    caller: Caller | None
    is_control: bool = False

    def wish(self) -> str | None:
        """The node that an administrator has named."""
        named = dict(self.parcel.scope["headers"]).get(b"sandlot-node")
        if not (named and self.caller):
            return None
        self.caller.require_admin("choose a node")
        return str(named.decode("latin-1"))

    @staticmethod
    def whole(body: bytes) -> Receive:
        async def receive() -> Message:
            return {"type": "http.request", "body": body, "more_body": False}

        return receive
