"""Reads events, and waits for the next."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sandlot.server.errors import InvalidArgument
from sandlot.server.records import Event, EventFilter, EventType, Notice
from sandlot.server.store import Store
from sandlot.server.store import events as rows

_GATHER_SECONDS = 0.02  # so that a busy team's followers each read a batch, not each event


def expand(patterns: Iterable[str]) -> tuple[str, ...]:
    """Each is a type, or a family such as `sandbox` or `sandbox.*`."""
    found: dict[str, None] = {}
    for pattern in patterns:
        family = f"{pattern.removesuffix('.*')}."
        if not (types := [x.value for x in EventType if x == pattern or x.startswith(family)]):
            raise InvalidArgument(
                f"{pattern[:100]!r} is no type of event; they are {', '.join(EventType)}"
            )
        found |= dict.fromkeys(types)
    return tuple(found)


def described(event: Event) -> dict[str, Any]:
    """As the API and webhooks give it."""
    return {
        "id": event.id,
        "type": event.type,
        "timestamp": rows.moment(event.time),
        "teamID": event.team_id,
        "subjectID": event.subject,
        "keyID": event.key_id,
        "requestID": event.request_id,
        "data": event.data,
    }


class Feed:
    def __init__(self, store: Store) -> None:
        self.counts: Counter[tuple[str | None, str]] = Counter()  # by team and type, since start
        self.on_event: list[Callable[[Notice], object]] = []
        self._store = store
        self._bells: defaultdict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._stopped = False
        self._newest = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        self._store.on_events = lambda added: loop.call_soon_threadsafe(self._ring, added)
        try:
            yield
        finally:
            self._store.on_events = None

    def _ring(self, added: list[Notice]) -> None:
        for notice in added:
            self.counts[notice.team_id, notice.type] += 1
            for tell in self.on_event:
                tell(notice)
        for team_id in {None, *(each.team_id for each in added)}:
            if bell := self._bells.pop(team_id, None):
                bell.set()

    async def look_for_news(self) -> None:
        """In a cluster, where other nodes add events."""
        if self._bells and (newest := await self.newest()) != self._newest:
            self._newest = newest
            while self._bells:
                self._bells.popitem()[1].set()

    def stop(self) -> None:
        """Nobody waits from here on."""
        self._stopped = True
        for bell in self._bells.values():
            bell.set()

    async def newest(self) -> int:
        return await self._store.run(rows.newest)

    async def before(self, wanted: EventFilter, cursor: int | None, limit: int) -> list[Event]:
        return await self._store.read(rows.before, wanted, cursor, limit)

    async def after(
        self, wanted: EventFilter, cursor: int, limit: int, seconds: float
    ) -> tuple[list[Event], int]:
        """Waits so long for a first one. Also returns the cursor from which to go on."""
        deadline = asyncio.get_running_loop().time() + seconds
        while True:
            bell = self._bells[wanted.team_id]
            found, cursor = await self._store.read(rows.after, wanted, cursor, limit)
            if found or self._stopped or not seconds:
                return found, cursor
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await bell.wait()
                    await asyncio.sleep(_GATHER_SECONDS)
                    continue
            return [], cursor
