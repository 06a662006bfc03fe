"""What builds have made and fetched, by the key of what it was made from.

It owns the layers' folder. A file stays while a template, a sandbox, a running build or an entry
uses it, and entries go, the least recently used first, to keep within the budget.
"""

import asyncio
import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from sandlot.server.blobs import Blobs, digest_of
from sandlot.server.model import SECOND, CacheEntry, now
from sandlot.server.store import Store
from sandlot.server.store import cache as rows
from sandlot.server.tasks import uncancelled

MAX_ENTRIES = 200_000
UPLOAD = "upload"  # the value of an entry that is one
_UPLOAD_GRACE = 3600 * SECOND  # for the build that is to use it


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Cache:
    def __init__(self, blobs: Blobs, scratch: Path, store: Store) -> None:
        self.path = blobs.path
        self.sizes = blobs.sizes()
        self._blobs = blobs
        self._scratch = scratch
        self._store = store
        self._prefix = f"{store.node} " if store.shared else ""
        self._entries = {
            each.key: each for each in store.run_now(rows.load, self._prefix)
        }  # oldest first
        self._touched: set[str] = set()
        self._pins: dict[int, set[str]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def pinning(self) -> Iterator[set[str]]:
        """The files whose digests are put in the set stay until the block ends."""
        pins: set[str] = set()
        self._pins[id(pins)] = pins
        try:
            yield pins
        finally:
            del self._pins[id(pins)]

    def lock(self, key: str) -> asyncio.Lock:
        """So that builds which want the same thing make it once."""
        return self._locks.setdefault(key, asyncio.Lock())

    def get(self, key: str) -> CacheEntry | None:
        entry = self._entries.get(key)
        if entry is None or (entry.blob and entry.blob not in self.sizes):
            return None
        del self._entries[key]
        self._entries[key] = replace(entry, used_at=now())
        self._touched.add(key)
        return entry

    async def put(
        self, key: str, team_id: str | None, blob: str | None, value: object
    ) -> CacheEntry:
        self._entries.pop(key, None)
        self._entries[key] = entry = CacheEntry(key, team_id, blob, value, now())
        await self._store.run(rows.put, [entry], self._prefix)
        return entry

    async def forget(self, keys: Collection[str]) -> None:
        for key in keys:
            self._entries.pop(key, None)
        if keys:
            await self._store.run(rows.delete, keys, self._prefix)

    async def add(self, draft: Path, pins: set[str]) -> str:
        async def add() -> str:
            pins.add(digest := await asyncio.to_thread(digest_of, draft))
            async with self.lock(digest):
                await asyncio.to_thread(self._blobs.add, draft, digest)
                self.sizes[digest] = self.path(digest).stat().st_blocks * 512
            return digest

        return await uncancelled(add())

    def note(self, file: Path) -> None:
        """Of one that has come from a cluster's blob store, if it is a layer."""
        if file == self.path(file.name):
            self.sizes[file.name] = file.stat().st_blocks * 512

    def keys_of(self, team_id: str) -> list[str]:
        return [key for key, each in self._entries.items() if each.team_id in (team_id, None)]

    def blobs_of(self, team_id: str) -> set[str]:
        blobs = (self._entries[key].blob for key in self.keys_of(team_id))
        return {blob for blob in blobs if blob in self.sizes and blob}

    async def trim(self, in_use: Collection[str], budget: int, wanted: int, hard: bool) -> int:
        """Lets go of `wanted` bytes, or more to meet the budget. With `hard`, of fresh uploads too.

        Only what nothing else uses counts. Returns how much of that is left.
        """
        safe = {*in_use}.union(*self._pins.values())
        users = Counter(x.blob for x in self._entries.values() if x.blob and x.blob not in safe)
        total, count = sum(self.sizes.get(blob, 0) for blob in users), len(self._entries)
        recent, gone, budget = now() - _UPLOAD_GRACE, [], min(budget, total - wanted)
        for entry in self._entries.values():
            if total <= budget and count <= MAX_ENTRIES:
                break
            awaited = entry.value == UPLOAD and entry.used_at > recent and not hard
            if count > MAX_ENTRIES or (entry.blob in users and not awaited):
                gone.append(entry.key)
                count -= 1
                if entry.blob and entry.blob in users:
                    users[entry.blob] -= 1
                    total -= 0 if users[entry.blob] else self.sizes.get(entry.blob, 0)
        await self.forget(gone)
        touched, self._touched = self._touched & self._entries.keys(), set()
        if touched:
            await self._store.run(rows.put, [self._entries[key] for key in touched], self._prefix)
        return total

    def discard_unused(self, in_use: Collection[str]) -> dict[Path, Path]:
        """Moves them aside at once, for the caller to delete. Returns where each was and is."""
        kept = {*in_use, *(each.blob for each in self._entries.values())}
        moved = {}
        for digest in self.sizes.keys() - kept.union(*self._pins.values()):
            path = self.path(digest)
            moved[path] = path.rename(self._scratch / f"unused-{uuid.uuid4()}")
            del self.sizes[digest]
        return moved
