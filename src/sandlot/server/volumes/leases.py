"""In a cluster all nodes have the folder of volumes' images, and one at a time mounts each."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from sandlot.server.errors import NotFound, Unavailable, WrongState
from sandlot.server.folder import publish
from sandlot.server.runtime import disks, loop
from sandlot.server.shelf import Shelf
from sandlot.server.store import Store
from sandlot.server.store import volumes as rows
from sandlot.server.tasks import uncancelled

_IDLE_SECONDS = 2
_WAIT_SECONDS = 8  # for another node to see that it is idle


class InUseElsewhere(WrongState):
    pass


class Leases:
    def __init__(self, store: Store, shelf: Shelf, path: Callable[[str], Path]) -> None:
        self._store = store
        self._shelf = shelf
        self._path = path
        self._held = dict.fromkeys(store.run_now(rows.leased, store.node), 0.0)  # and last used
        self._sound: set[str] = set()
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        store.follow("nodes", lambda each, _: rows.leased(each, store.node), self._keep_only)

    def _keep_only(self, leased: set[str], _nodes: object) -> None:
        """This node may have been given up for lost."""
        self._held = {x: time for x, time in self._held.items() if x in leased}
        self._sound &= leased

    async def take(self, volume_id: str, name: str) -> None:
        """It stays this node's for as long as it is in use."""
        async with self._changing[volume_id]:
            if volume_id not in self._sound:
                await uncancelled(self._take(volume_id, name))
            self._held[volume_id] = time.monotonic()

    async def _take(self, volume_id: str, name: str) -> None:
        store, deadline = self._store, time.monotonic() + _WAIT_SECONDS
        while (lease := await store.run(rows.lease, volume_id, store.node)) and lease[
            0
        ] != store.node:
            if time.monotonic() > deadline:
                raise InUseElsewhere(
                    f"volume {name} is in use on node {lease[0]}, and only one node can have it at "
                    "a time"
                )
            await asyncio.sleep(0.25)
        if lease is None:
            raise NotFound(f"volume {name} was deleted meanwhile")
        self._held[volume_id] = time.monotonic()
        _, seized, archive = lease
        if archive:
            async with self._shelf.workplace() as work:
                await self._shelf.fetch_folder(archive, work / "volume")
                await self._replace(volume_id, work / "volume" / self._path(volume_id).name)
        elif seized:  # the lost node may still have it open, and must write to a file that is gone
            await self._replace(volume_id, self._path(volume_id))
        if archive or seized:
            await store.run(rows.mark_sound, volume_id, store.node)
        self._sound.add(volume_id)

    async def _replace(self, volume_id: str, source: Path) -> None:
        image = self._path(volume_id)
        draft = image.with_name(f"{volume_id}.copy-{uuid.uuid4().hex}")

        def replace() -> None:
            for stale in image.parent.glob(f"{volume_id}.copy-*"):
                stale.unlink()
            try:
                disks.copy_live(source, draft)
                publish(draft, image)
            finally:
                draft.unlink(missing_ok=True)

        try:
            await asyncio.to_thread(replace)
        except OSError as error:
            raise Unavailable(f"the volume could not be taken over: {error.strerror}") from error

    async def give_back(self, is_in_use: Callable[[str], bool]) -> None:
        for volume_id in list(self._held):
            if self._changing[volume_id].locked():
                continue
            async with self._changing[volume_id]:
                idle = time.monotonic() - self._held.get(volume_id, 0) > _IDLE_SECONDS
                image = self._path(volume_id)
                if (
                    idle
                    and not is_in_use(volume_id)
                    and await asyncio.to_thread(loop.settle, image)
                ):
                    self._sound.discard(volume_id)
                    await self._store.run(rows.end_lease, volume_id, self._store.node)
                    self._held.pop(volume_id, None)
