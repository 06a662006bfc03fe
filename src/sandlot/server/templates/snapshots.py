"""Snapshots: saved sandboxes, from which others start as from a template.

A snapshot's folder is durable before its row is, and outlasts it. So a folder with no row is waste.
"""

import asyncio
import shutil
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sandlot.server.errors import AlreadyExists, InvalidArgument, LimitReached, NotFound
from sandlot.server.folder import DataFolder, bytes_in, publish
from sandlot.server.model import Snapshot, System
from sandlot.server.shelf import Shelf
from sandlot.server.store import Store
from sandlot.server.store import snapshots as rows
from sandlot.server.templates import names
from sandlot.server.templates.catalogue import Templates

MAX_SNAPSHOTS = 10_000


def _full_name(team_id: str, reference: str) -> str | None:
    """As `name:tag`. None if it is no name of this team's."""
    if (name := names.parse(reference)) and name.team_id in (None, team_id):
        return f"{name.name}:{name.tag or names.DEFAULT_TAG}"
    return None


class Snapshots:
    def __init__(
        self, folder: DataFolder, store: Store, templates: Templates, shelf: Shelf | None = None
    ) -> None:
        self._shelf = shelf
        self._read_at: dict[str, float] = {}  # by id, in a cluster
        self._folder = folder
        self._store = store
        self._templates = templates
        self._all: dict[str, Snapshot] = {}  # by id, oldest first
        self._named: dict[tuple[str, str], Snapshot] = {}
        self._readers: Counter[str] = Counter()
        self._in_use: list[System] = []
        self._changing = store.lock("snapshots")
        for snapshot in store.run_now(rows.load):
            self._add(snapshot)
        for path in folder.snapshots.iterdir():
            if path.name not in self._all:
                shutil.rmtree(path)
        store.follow("snapshots", rows.load, self._reload)

    def _reload(self, found: list[Snapshot], ids: set[str] | None) -> None:
        for snapshot_id in self._all.keys() & (self._all.keys() if ids is None else ids):
            self._drop(self._all[snapshot_id])
        for snapshot in found:
            self._add(snapshot)

    async def thin_out(self, idle_seconds: float) -> None:
        """In a cluster: removes this node's copies of those that are deleted, or long unused."""
        here, time_now = [*self._folder.snapshots.iterdir()], time.monotonic()
        self._read_at = {x.name: self._read_at.get(x.name, time_now) for x in here}
        for folder in here:
            is_idle = time_now - self._read_at[folder.name] > idle_seconds
            if not self._readers[folder.name] and (is_idle or folder.name not in self._all):
                with suppress(FileNotFoundError):
                    await _remove(folder.rename(self._folder.scratch / f"unused-{uuid.uuid4()}"))

    def _names(self, snapshot: Snapshot) -> list[tuple[str, str]]:
        both = f"{snapshot.id}:default", snapshot.name
        return [(snapshot.team_id, name) for name in both if name]

    def _add(self, snapshot: Snapshot) -> None:
        self._all[snapshot.id] = snapshot
        self._named |= dict.fromkeys(self._names(snapshot), snapshot)

    def systems(self) -> list[System]:
        """Those of drafts too, and of deleted snapshots that are still being read."""
        return [*self._in_use, *(each.system for each in self._all.values())]

    def bytes_of(self, team_id: str) -> int:
        return sum(each.bytes for each in self._all.values() if each.team_id == team_id)

    def find(self, team_id: str, reference: str) -> Snapshot | None:
        return self._named.get((team_id, _full_name(team_id, reference) or ""))

    def has_name(self, team_id: str, name: str) -> bool:
        """With any tag."""
        return any(team == team_id and _bare(each) == name for team, each in self._named)

    def get(self, team_id: str, reference: str) -> Snapshot:
        if snapshot := self.find(team_id, reference):
            return snapshot
        raise NotFound(f"snapshot {reference[:200]!r} does not exist")

    def made_by(self, sandbox_id: str, key: str) -> Snapshot | None:
        made = (x for x in self._all.values() if x.idempotency_key == key)
        return next((each for each in made if each.sandbox_id == sandbox_id), None)

    def search(self, team_id: str, sandbox_id: str, name: str) -> list[Snapshot]:
        """Newest first. An empty filter lets all through, and a name with no tag has any."""
        found = [each for each in self._all.values() if each.team_id == team_id]
        if sandbox_id:
            found = [each for each in found if each.sandbox_id == sandbox_id]
        if name:
            wanted = _full_name(team_id, name) or ""

            def same(other: str) -> bool:
                return other == wanted or (":" not in name and _bare(other) == _bare(wanted))

            found = [x for x in found if any(same(other) for _, other in self._names(x))]
        return sorted(found, key=lambda each: (each.created_at, each.id), reverse=True)

    def check_new(self, team_id: str, name: str | None) -> str | None:
        """Returns the name as it is kept."""
        full = _full_name(team_id, name) if name else None
        if name and not full:
            raise InvalidArgument(f"a snapshot's name is [{team_id}/]name[:tag], {names.RULE}")
        if full and (self._templates.is_taken(team_id, _bare(full)) or _bare(full) in self._all):
            raise AlreadyExists(f"{_bare(full)} is a template's name, or a snapshot's id")
        count = sum(each.team_id == team_id for each in self._all.values())
        if count >= MAX_SNAPSHOTS and (team_id, full) not in self._named:
            raise LimitReached(f"there are {MAX_SNAPSHOTS:,} snapshots already; delete some")
        return full

    @asynccontextmanager
    async def draft(self, system: System) -> AsyncIterator[Path]:
        """An empty folder, which is removed unless it is kept."""
        folder = Path(tempfile.mkdtemp(dir=self._folder.scratch))
        self._in_use.append(system)
        try:
            yield folder
        finally:
            self._in_use.remove(system)
            await _remove(folder)

    async def keep(self, snapshot: Snapshot, draft: Path) -> Snapshot:
        """It replaces any that has its name. Must not be cancelled."""
        folder = self._folder.snapshots / snapshot.id
        self._readers[snapshot.id] += 1
        try:
            await asyncio.to_thread(publish, draft, folder)
            if self._shelf:
                snapshot = replace(snapshot, archive=await self._shelf.put_folder(folder))
            snapshot = replace(snapshot, bytes=await asyncio.to_thread(bytes_in, folder))
            async with self._changing:
                older = self._named.get((snapshot.team_id, snapshot.name or ""))
                await self._store.run_durably(rows.put, snapshot, older.id if older else None)
                if older:
                    self._drop(older)
                self._add(snapshot)
        except BaseException:
            await _remove(folder)
            raise
        finally:
            self._readers -= Counter([snapshot.id])
        if older:
            await self._clear(older)
        return snapshot

    async def delete(self, team_id: str, reference: str) -> None:
        """Sandboxes that were made from it have their own copies. Must not be cancelled."""
        async with self._changing:
            snapshot = self.get(team_id, reference)
            await self._store.run_durably(rows.delete, snapshot.id)
            self._drop(snapshot)
        await self._clear(snapshot)
        await asyncio.to_thread(self._store.checkpoint)  # its log still holds the variables

    def _drop(self, snapshot: Snapshot) -> None:
        del self._all[snapshot.id]
        for name in self._names(snapshot):
            del self._named[name]

    async def _clear(self, snapshot: Snapshot) -> None:
        if snapshot.id not in self._all and not self._readers[snapshot.id]:
            await _remove(self._folder.snapshots / snapshot.id)

    @asynccontextmanager
    async def reading(self, snapshot: Snapshot) -> AsyncIterator[Path]:
        """Its folder, which stays meanwhile. Nothing may be awaited between `find` and this."""
        self._readers[snapshot.id] += 1
        self._in_use.append(snapshot.system)
        try:
            folder = self._folder.snapshots / snapshot.id
            if self._shelf and snapshot.archive:
                await self._shelf.fetch_folder(snapshot.archive, folder)
                self._read_at[snapshot.id] = time.monotonic()
            yield folder
        finally:
            self._in_use.remove(snapshot.system)
            self._readers -= Counter([snapshot.id])
            await self._clear(snapshot)


def _bare(name: str) -> str:
    return name.partition(":")[0]


async def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        await asyncio.to_thread(shutil.rmtree, folder)
