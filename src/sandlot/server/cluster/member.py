"""This server as a node: its parts, and what it does again and again."""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from starlette.types import ASGIApp

from sandlot import __version__
from sandlot._local import SetupError
from sandlot.server.builds.queue import Builds
from sandlot.server.cluster import listener, wire
from sandlot.server.cluster.custody import Custody
from sandlot.server.cluster.kubernetes import Kubernetes
from sandlot.server.cluster.nodes import BUILD_PREFIX, Nodes, Report
from sandlot.server.cluster.peers import Peers
from sandlot.server.cluster.warden import Warden
from sandlot.server.errors import Unavailable
from sandlot.server.events.feed import Feed
from sandlot.server.events.webhooks import Webhooks
from sandlot.server.folder import DataFolder
from sandlot.server.isolation import Isolation
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.store import Store, usage
from sandlot.server.tasks import every
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.snapshots import Snapshots

_REPORTED_BUILDS = 64
_DEAD_SECONDS = 10


class Member:
    def __init__(
        self,
        store: Store,
        tokens: Tokens,
        fleet: Fleet,
        pausing: Pausing,
        builds: Builds,
        templates: Templates,
        peer_listener: socket.socket,
    ) -> None:
        self.store = store
        self._tools = tools = builds.tools
        self._fleet = fleet
        self._templates = templates
        self._listener = peer_listener
        self._address = peer_listener.getsockname()[:2]
        self._builds: list[str] = []
        self._has_served = False
        self._isolations = [each.value for each in Isolation if self._supports(each)]
        settings, shelf = tools.settings, tools.machines.parts.shelf
        assert shelf
        dialling, self._answering = wire.contexts(tokens.key("peers"))
        kubernetes = Kubernetes(settings.kubernetes_account, settings.kubernetes_service)
        self.nodes = Nodes(store, kubernetes, settings.lost_after, self._report)
        self.peers = Peers(self.nodes, dialling)
        self.custody = Custody(
            store, self.nodes, fleet, tools.machines, pausing, settings.shelve_after
        )
        self.warden = Warden(store, self.nodes, builds, shelf, settings.lost_after)
        shelf.on_fetch.append(tools.cache.note)

    def _supports(self, isolation: Isolation) -> bool:
        with suppress(SetupError):
            self._tools.machines.runtime.require(isolation)
            return True
        return False

    def _report(self) -> Report:
        sandboxes = self._fleet.sandboxes.values()
        room_mb, load = self._tools.capacity.room()
        return Report(
            host=self._address[0],
            port=self._address[1],
            version=__version__,
            draining=self.custody.draining,
            sandboxes=len(sandboxes),
            running=sum(not each.paused for each in sandboxes),
            room_mb=room_mb,
            load=load,
            isolations=self._isolations,
            builds=self._builds,
        )

    async def _beat(self) -> None:
        here, found = self._tools.cache.sizes, []
        for template in self._templates.all():
            for build in (template.builds[tag.build_id].build for tag in template.tags.values()):
                if all(layer in here for layer in build.layers):
                    found.append((template.last_spawned_at or template.created_at, build.id))
        self._builds = [x[:BUILD_PREFIX] for _, x in sorted(found)[-_REPORTED_BUILDS:]]
        with suppress(Unavailable):  # which the store has logged
            await self.nodes.beat()
            await self._fleet.quotas.release_overdue()
            for node in self.peers.in_use() - {*self.nodes.ready()}:
                if self.nodes.silent_for.get(node, _DEAD_SECONDS) >= _DEAD_SECONDS:
                    self.peers.cut(node)

    def is_calm(self) -> bool:
        """Callers have had the time to prolong their timeouts."""
        return self._has_served and self.nodes.is_calm()

    async def join(self) -> None:
        """Comes before it looks for its sandboxes, so that they cannot be given up meanwhile."""
        await self.store.run(usage.release_all, self.store.node)
        await asyncio.gather(self.nodes.beat(), self.nodes.ask_kubernetes())

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        await self.join()
        async with _repeating((1, self._beat), (1, self.nodes.ask_kubernetes)):
            yield

    @asynccontextmanager
    async def serving(
        self,
        app: ASGIApp,
        hand_over: Callable[[str], Awaitable[None]],
        feed: Feed,
        webhooks: Webhooks,
        snapshots: Snapshots,
    ) -> AsyncIterator[None]:
        def quietly(duty: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
            async def in_touch() -> None:
                if self.nodes.is_in_touch:
                    with suppress(Unavailable):
                        await duty()

            return in_touch

        duties = {
            feed.look_for_news: 0.25,
            lambda: webhooks.deliver(self.warden.is_on_duty): 1,
            self.warden.look_for_lost_nodes: 1,
            lambda: self.warden.find_nodes_for(hand_over): 0.5,
            lambda: snapshots.thin_out(self._tools.settings.shelve_after): 5,
            self.warden.tidy: 300,
        }
        if self._fleet.sandboxes:
            self.nodes.note_outage()
        self._has_served = True
        chores = [(seconds, quietly(duty)) for duty, seconds in duties.items()]
        async with (
            listener.serving(app, self._listener, self._answering),
            _repeating((0.25, self.custody.tend), *chores),
        ):
            yield

    def clean_up(self, folder: DataFolder) -> None:
        """After an evacuation, since the chart is being removed. Volumes are not this node's."""
        if self.custody.evacuating and not any(folder.sandboxes.iterdir()):
            for path in (*folder.lasting, folder.cache, folder.scratch):
                if path != folder.volumes:
                    shutil.rmtree(path, ignore_errors=True)
            folder.api_key.unlink()


@asynccontextmanager
async def _repeating(*duties: tuple[float, Callable[[], Awaitable[None]]]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(every(*each)) for each in duties]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
