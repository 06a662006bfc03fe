"""Each sandbox's log of what happened to it."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from sandlot.server.model import LogEntry
from sandlot.server.store.schema import sandbox_logs, sandboxes, storable

MAX_ENTRIES = 1000

_c = sandbox_logs.c
_EXISTS = sa.select(sandboxes.c.id).where(sandboxes.c.id == sa.bindparam("sandbox"))
_OURS = _c.sandbox_id == sa.bindparam("sandbox")
_NEWEST_SURPLUS = sa.select(_c.id).where(_OURS).order_by(_c.id.desc()).offset(MAX_ENTRIES).limit(1)
_TRIM = sandbox_logs.delete().where(_OURS, _c.id <= _NEWEST_SURPLUS.scalar_subquery())


def append(connection: sa.Connection, entries: Mapping[str, Iterable[LogEntry]]) -> None:
    for sandbox_id, batch in entries.items():
        if connection.scalar(_EXISTS, {"sandbox": sandbox_id}):
            rows = [
                {
                    "sandbox_id": sandbox_id,
                    "time": e.time,
                    "level": e.level,
                    "message": storable(e.message),
                }
                for e in batch
            ]
            connection.execute(sandbox_logs.insert(), rows)
            connection.execute(_TRIM, {"sandbox": sandbox_id})


def read(connection: sa.Connection, sandbox_id: str) -> list[LogEntry]:
    query = sa.select(_c.time, _c.level, _c.message).where(_OURS).order_by(_c.id)
    return [LogEntry(*row) for row in connection.execute(query, {"sandbox": sandbox_id})]
