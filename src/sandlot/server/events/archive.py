"""The history of ended sandboxes, and removing it and events once they are old."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa

from sandlot.server.errors import NotFound, WrongState
from sandlot.server.model import SECOND, now
from sandlot.server.records import EndedSandbox, EventType, HistoryFilter, Total, TranscriptEntry
from sandlot.server.sandboxes import inputs, transcribing
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.sandbox import not_found
from sandlot.server.settings import Settings
from sandlot.server.store import Store, events, history, transcripts
from sandlot.server.teams.directory import Teams

MAX_EVENTS, MAX_ENDED = 1_000_000, 250_000  # of a team
_DAY = 24 * 3600 * SECOND
_BATCH = 200  # rows in a transaction, for which every create waits


class Archive:
    def __init__(self, settings: Settings, store: Store, teams: Teams, fleet: Fleet) -> None:
        self._settings = settings
        self._store = store
        self._teams = teams
        self._fleet = fleet

    async def get(self, team_id: str, sandbox_id: str) -> EndedSandbox:
        if ended := await self._store.run(history.get, team_id, sandbox_id):
            return ended
        raise NotFound(
            f"sandbox {sandbox_id[:100]} is not in the history, which has those that ended in the "
            f"last {self._settings.history_days:g} days"
        )

    async def search(
        self, wanted: HistoryFilter, after: tuple[int, str] | None, limit: int
    ) -> list[EndedSandbox]:
        inputs.check_metadata(wanted.metadata)
        return await self._store.read(history.search, wanted, after, limit)

    async def totals(self, wanted: HistoryFilter, key: str | None, limit: int) -> list[Total]:
        inputs.check_metadata(wanted.metadata)
        return await self._store.read(history.totals, wanted, key, limit)

    async def transcript(
        self, team_id: str, sandbox_id: str, after: tuple[int, int] | None, limit: int
    ) -> list[TranscriptEntry]:
        """Of a sandbox that is running, paused or in the history."""
        if (sandbox := self._fleet.sandboxes.get(sandbox_id)) and sandbox.team_id == team_id:
            is_kept = sandbox.record.transcript
            await transcribing.catch_up(sandbox)
        elif ended := await self._store.run(history.get, team_id, sandbox_id):
            is_kept = ended.transcript
        else:
            raise not_found(sandbox_id[:100], None)
        if not is_kept:
            raise WrongState(
                f"sandbox {sandbox_id} has no transcript; ask for one when you create a sandbox"
            )
        return await self._store.read(transcripts.page, sandbox_id, after, limit)

    async def _erase_history(self, before: int) -> int:
        count = 0
        for team in self._teams.all():
            count += await self._in_batches(history.delete_older, team.id, before, MAX_ENDED)
        if count:
            await asyncio.to_thread(self._store.checkpoint)  # its log still holds the transcripts
        return count

    async def prune(self, before: int) -> int:
        """Of every team. Returns how many sandboxes it took off the record."""

        def note(connection: sa.Connection) -> None:
            data = {"endedBefore": events.moment(before)}
            events.add(connection, EventType.HISTORY_PRUNED, None, "history", data)

        await self._store.run(note)
        return await self._erase_history(before)

    async def tidy(self) -> None:
        await self._erase_history(now() - int(self._settings.history_days * _DAY))
        old = now() - int(self._settings.event_days * _DAY)
        await self._in_batches(events.delete_older, old)
        for team in self._teams.all():
            await self._in_batches(events.delete_surplus, team.id, MAX_EVENTS)

    async def _in_batches(self, erase: Callable[..., int], *which: object) -> int:
        count = 0
        while erased := await self._store.run(erase, *which, _BATCH):
            count += erased
        return count
