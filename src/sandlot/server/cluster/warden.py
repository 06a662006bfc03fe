"""What one node does for the whole cluster. Two that overlap for a moment do no harm."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa

from sandlot.server.builds.queue import Builds
from sandlot.server.cluster.nodes import Nodes
from sandlot.server.errors import SandlotError
from sandlot.server.model import SECOND, now
from sandlot.server.sandboxes import states
from sandlot.server.shelf import Shelf
from sandlot.server.store import Store, changes, sandboxes, usage, volumes
from sandlot.server.store import nodes as node_rows

_SUSPECT_SECONDS = 3
_AT_ONCE = 16
_CHANGES_KEPT = 24 * 3600 * SECOND

log = logging.getLogger(__name__)


def _write_off(connection: sa.Connection, node: str, seconds: float) -> bool:
    if is_silent := node_rows.delete_if_silent(connection, node, seconds):
        states.write_off(connection, node)
        volumes.seize(connection, node)
        usage.release_all(connection, node)
        changes.note(connection, "nodes", node)
    return is_silent


class Warden:
    def __init__(
        self, store: Store, nodes: Nodes, builds: Builds, shelf: Shelf, lost_after: float
    ) -> None:
        self._store = store
        self._nodes = nodes
        self._builds = builds
        self._shelf = shelf
        self._lost_after = lost_after
        self._unready_since: dict[str, float] = {}
        self._placing: dict[str, asyncio.Task[None]] = {}

    @property
    def is_on_duty(self) -> bool:
        return self._nodes.is_in_touch and self._nodes.first == self._nodes.own

    async def look_for_lost_nodes(self) -> None:
        silent = self._nodes.silent_for.items() if self.is_on_duty else ()
        before, self._unready_since = self._unready_since, {}
        for name in [name for name, seconds in silent if seconds > _SUSPECT_SECONDS]:
            try:
                if (await self._nodes.kubernetes.condition(name)).ready:
                    continue
            except OSError:
                return
            since = self._unready_since[name] = before.get(name, time.monotonic())
            if time.monotonic() - since > self._lost_after and await self._store.run(
                _write_off, name, self._lost_after
            ):
                log.warning("node %s is lost, with the sandboxes that were running on it", name)
                await self._builds.settle(lost=name)

    async def find_nodes_for(self, hand_over: Callable[[str], Awaitable[None]]) -> None:
        """Sandboxes that are being moved, or must expire, and that no request has come for."""

        async def place(sandbox_id: str) -> None:
            try:
                with suppress(SandlotError):
                    await hand_over(sandbox_id)
            finally:
                del self._placing[sandbox_id]

        if self.is_on_duty and (room := _AT_ONCE - len(self._placing)):
            for each in await self._store.read(sandboxes.awaiting_a_node, now(), room):
                if each not in self._placing:
                    self._placing[each] = asyncio.create_task(place(each))

    async def tidy(self) -> None:
        if self.is_on_duty:
            await self._store.run(changes.delete_older, now() - _CHANGES_KEPT)
            await self._shelf.collect()
