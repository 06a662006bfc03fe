"""Which node of a cluster should start a sandbox, or serve a control request."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Scope

from sandlot.server.api import dashboard, models, volume_content
from sandlot.server.api.build_files import UPLOADS
from sandlot.server.api.services import Services
from sandlot.server.cluster.custody import need_of
from sandlot.server.cluster.member import Member
from sandlot.server.cluster.nodes import Need
from sandlot.server.errors import InvalidArgument, LimitReached, NotFound, SandlotError
from sandlot.server.store import sandboxes, volumes
from sandlot.server.teams.keys import Caller

_VOLUME = re.compile(r"/volumes/([^/]+)")
_BUILD = re.compile(r"(?:/sandlot/v1)?/templates/(.+)/builds/([^/]+)/(?:status|cancel)")
_TEMPLATE = re.compile(r"/templates/(.+)")
_NODE = re.compile(r"/sandlot/v1/nodes/([^/]+)/evacuate")
# What is in one node's cache of builds; and what is in the first node's memory.
_AT_HOME = re.compile(
    r"/templates/.+/files/[^/]+|/v2/templates/.+/builds/[^/]+|/sandlot/v1/(?:disk|build-cache)"
)
_AT_FIRST = re.compile(r"/sandlot/v1/(?:webhooks.*|dashboard/tickets|teams|keys)")


class Placing:
    def __init__(self, member: Member, services: Services) -> None:
        self._nodes, self._store = member.nodes, member.store
        self._services = services

    def _named(self, wish: str) -> str:
        if wish not in self._nodes.reports:
            raise InvalidArgument(f"this cluster has no node {wish[:100]!r}")
        return wish

    async def _holders(self, team_id: str, names: Iterable[str]) -> set[str]:
        ids = []
        for name in names:
            with suppress(NotFound):
                ids.append(self._services.volumes.get(team_id, name).id)
        return await self._store.run(volumes.nodes_of, ids) if ids else set()

    async def _holder_of(self, team_id: str, names: Iterable[str]) -> str | None:
        """Of several, one: it waits a moment for the others to find theirs idle."""
        return min(await self._holders(team_id, names), default=None)

    async def _holder_of_content(
        self, headers: dict[bytes, bytes], caller: Caller | None, name: str
    ) -> str | None:
        token = headers.get(b"authorization", b"").partition(b" ")[2]
        if volume_id := self._services.tokens.volume_of(token):
            return min(await self._store.run(volumes.nodes_of, [volume_id]), default=None)
        return await self._holder_of(caller.team_id, [name]) if caller else None

    async def server_of(self, scope: Scope, caller: Caller | None) -> str | None:
        """Of a control request that is about no sandbox. None if any will do."""
        path, nodes = scope["path"], self._nodes
        if path == dashboard.SESSIONS or _AT_FIRST.fullmatch(path):
            return nodes.first
        if path.startswith(UPLOADS):
            named = Request(scope).query_params.get("team")
            return nodes.home_of(named or (caller.team_id if caller else ""))
        if path.startswith(volume_content.PREFIX):
            name = path.removeprefix(volume_content.PREFIX).partition("/")[0]
            return await self._holder_of_content(dict(scope["headers"]), caller, name)
        if caller is None:
            return None
        if found := _VOLUME.fullmatch(path):
            return await self._holder_of(caller.team_id, [found[1]])
        if found := _BUILD.fullmatch(path):
            template = self._services.templates.find(caller.team_id, found[1])
            record = template.builds.get(found[2]) if template else None
            if record is None or record.finished:
                return None
            return record.node or nodes.home_of(caller.team_id)
        if scope["method"] == "DELETE" and (found := _TEMPLATE.fullmatch(path)):
            template = self._services.templates.find(caller.team_id, found[1])
            records = template.builds.values() if template else ()
            return next((x.node for x in records if x.node and not x.finished), None)  # to cancel
        if (found := _NODE.fullmatch(path)) and caller.key.admin and found[1] in nodes.reports:
            return found[1]
        return nodes.home_of(caller.team_id) if _AT_HOME.fullmatch(path) else None

    def _is_working(self, node: str | None) -> bool:
        return (report := self._nodes.reports.get(node or "")) is not None and not report.draining

    async def taker(self, sandbox_id: str, wish: str | None, without: Collection[str]) -> str:
        """Of one that is on no node. With no room anywhere, it can still be looked at or killed."""
        if wish:
            return self._named(wish)
        if record := await self._store.run(sandboxes.get, sandbox_id):
            holder = await self._holder_of(record.team_id, (x.volume for x in record.mounts))
            if holder and holder not in without and self._is_working(holder):
                return holder
            with suppress(LimitReached):
                return self._nodes.place(need_of(record), without)
        return self._nodes.own

    async def new(
        self, team_id: str, body: bytes, wish: str | None, without: Collection[str]
    ) -> str:
        """A request that is faulty goes to any node, which says why."""
        if wish:
            return self._named(wish)
        nodes = self._nodes
        anywhere = nodes.own if self._is_working(nodes.own) else nodes.home_of(team_id)
        try:
            need, mounted = self._need(team_id, models.NewSandbox.model_validate_json(body))
        except (ValidationError, SandlotError):
            return anywhere
        holder = await self._holder_of(team_id, mounted)
        if holder and self._is_working(holder):
            return holder
        try:
            return nodes.place(need, without)
        except LimitReached:
            if not without and self._is_working(anywhere):
                return anywhere  # which may make room, or else can say what it lacks
            raise

    def _need(self, team_id: str, wanted: models.NewSandbox) -> tuple[Need, list[str]]:
        services, names = self._services, [each.name for each in wanted.volumeMounts or ()]
        if snapshot := services.branching.snapshots.find(team_id, wanted.templateID):
            build, size, isolation = snapshot.system.build, snapshot.size, snapshot.system.isolation
            names = names or [each.volume for each in snapshot.mounts if snapshot.memory]
        else:
            build = services.templates.resolve(team_id, wanted.templateID)
            size = services.builds.tools.pool.size_of(build.shape)
            isolation = wanted.isolation or services.fleet.isolating.usual(team_id, build.shape)
        return Need(wanted.memoryMB or size.memory_mb, build.id, isolation), names
