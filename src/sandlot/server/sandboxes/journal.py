"""Sandboxes' logs. Entries are written in batches, so that no command waits for the database."""

from collections import defaultdict, deque

from sandlot.server.model import LogEntry, now
from sandlot.server.store import Store, logs


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: defaultdict[str, deque[LogEntry]] = defaultdict(
            lambda: deque(maxlen=logs.MAX_ENTRIES)
        )

    def add(self, sandbox_id: str, level: str, message: str) -> None:
        self._pending[sandbox_id].append(LogEntry(now(), level, message))

    async def flush(self) -> None:
        if batch := dict(self._pending):
            self._pending.clear()
            await self._store.run(logs.append, batch)

    async def read(self, sandbox_id: str) -> list[LogEntry]:
        await self.flush()
        return await self._store.run(logs.read, sandbox_id)
