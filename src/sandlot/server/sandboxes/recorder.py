"""Keeps a sandbox's transcript.

A command or cell is entered before it is started, so nothing runs that the transcript lacks.
Connections are entered in batches, since the guest does not wait for them.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from sandlot.server.egress.log import Entry
from sandlot.server.errors import Unavailable
from sandlot.server.model import now
from sandlot.server.sandboxes.exits import Ended
from sandlot.server.store import Store
from sandlot.server.store import transcripts as rows
from sandlot.server.store.events import moment

MAX_TEXT = 16 << 10  # characters of a cell, or of a command with its arguments
_MAX_ARGUMENTS = 1024
_BATCH = 50  # connections in a transaction, for which every create waits


@dataclass(slots=True)
class _Connection:
    entry: Entry
    row: int | None = None


def _shortened(words: Sequence[str]) -> list[str]:
    kept, room = [], MAX_TEXT
    for word in words[:_MAX_ARGUMENTS]:
        kept.append(word[:room])
        if not (room := room - len(kept[-1])):
            break
    return kept


def _described(entry: Entry) -> dict[str, Any]:
    plain = "protocol", "name", "address", "port", "verdict", "reason"
    counts = {"bytesSent": entry.sent, "bytesReceived": entry.received}
    return {name: getattr(entry, name) for name in plain} | counts


class Recorder:
    def __init__(self, store: Store, sandbox_id: str) -> None:
        self.unended: dict[int, int] = {}  # commands' entries, by pid
        self._store = store
        self._sandbox_id = sandbox_id
        self._connections: list[_Connection] = []
        self._has_room = True  # for connections

    @property
    def is_due(self) -> bool:
        """Something may be left to enter."""
        return bool(self.unended or self._connections)

    async def recall(self) -> None:
        """What an earlier server was waiting for."""
        self.unended = await self._store.run(rows.unended_commands, self._sandbox_id)

    async def _add(self, kind: str, data: Mapping[str, Any], key: int) -> int | None:
        # The caller chooses the key, and could otherwise hide a command behind one that failed.
        said = json.dumps([key, data]).encode()
        call = hashlib.blake2b(said, digest_size=16).hexdigest() if key else None
        return await self._store.run(rows.add, self._sandbox_id, kind, now(), data, call)

    async def _amend(self, row: int | None, more: Mapping[str, Any]) -> None:
        if row is not None:
            with suppress(Unavailable):  # the command itself is not to fail for it
                await self._store.run(rows.amend, row, more)

    async def cell(self, language: str, code: str, key: int) -> None:
        data = {"language": language, "code": code[:MAX_TEXT], "truncated": len(code) > MAX_TEXT}
        await self._add("cell", data, key)

    async def command(
        self, argv: Sequence[str], cwd: str | None, user: str | None, terminal: bool, key: int
    ) -> int | None:
        kept = _shortened(argv)
        data = {"argv": kept, "truncated": kept != [*argv], "terminal": terminal}
        where = {"cwd": cwd and cwd[:4096], "user": user and user[:256]}
        return await self._add("command", data | where, key)

    async def started(self, row: int | None, pid: int) -> None:
        if row is not None:
            self.unended[pid] = row
            await self._amend(row, {"pid": pid, "error": None})

    async def failed(self, row: int | None, why: str) -> None:
        await self._amend(row, {"error": why})

    async def ended(self, pid: int, ended: Ended) -> None:
        how = {"exitCode": ended.exit_code, "status": ended.summary, "endedAt": moment(now())}
        await self._amend(self.unended.pop(pid, None), how)

    def connection(self, entry: Entry) -> None:
        if self._has_room and len(self._connections) <= rows.MAX_ENTRIES:
            self._connections.append(_Connection(entry))

    async def flush(self, last: bool = False) -> None:
        """An open connection is entered as it is, and again once it has closed."""
        due = [x for x in self._connections if last or x.row is None or not x.entry.open]
        for start in range(0, len(due), _BATCH):
            await self._enter(due[start : start + _BATCH], last)

    async def _enter(self, due: list[_Connection], last: bool) -> None:
        batch = [(each, _described(each.entry)) for each in due]
        done = {id(each) for each in due if last or not each.entry.open}

        def write(connection: sa.Connection) -> list[int | None]:
            written = []
            for each, data in batch:
                if each.row is None:
                    call = f"{each.entry.time} {id(each):x}"  # two flushes may overlap
                    entry = self._sandbox_id, "egress", each.entry.time, data, call
                    written.append(rows.add(connection, *entry))
                else:
                    rows.amend(connection, each.row, data)
                    written.append(each.row)
            return written

        for each, row in zip(due, await self._store.run(write), strict=True):
            each.row = row
            if row is None:
                self._has_room = False
                done.add(id(each))
        self._connections = [each for each in self._connections if id(each) not in done]
