"""What was run in sandboxes that keep a transcript, and what they reached."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from sandlot.server.records import TranscriptEntry
from sandlot.server.store.schema import transcripts

MAX_ENTRIES = 10_000  # of each kind

_c = transcripts.c


def add(
    connection: sa.Connection,
    sandbox_id: str,
    kind: str,
    time: int,
    data: Mapping[str, Any],
    call: str | None,
) -> int | None:
    """Returns the entry's id, or None if there is no room. A `call` is entered once."""
    ours = _c.sandbox_id == sandbox_id, _c.kind == kind
    if call and (known := connection.scalar(sa.select(_c.id).where(*ours, _c.call == call))):
        return int(known)
    if kind != "cut" and connection.scalar(sa.select(sa.func.count()).where(*ours)) == MAX_ENTRIES:
        add(connection, sandbox_id, "cut", time, {"of": kind}, kind)
        return None
    row = {"sandbox_id": sandbox_id, "kind": kind, "time": time, "data": data, "call": call}
    return int(connection.execute(transcripts.insert().returning(_c.id), row).scalar_one())


def amend(connection: sa.Connection, entry_id: int, more: Mapping[str, Any]) -> None:
    this = _c.id == entry_id
    if (data := connection.scalar(sa.select(_c.data).where(this))) is not None:
        connection.execute(transcripts.update().where(this), {"data": {**data, **more}})


def unended_commands(connection: sa.Connection, sandbox_id: str) -> dict[int, int]:
    """Entries' ids, by pid."""
    ours = _c.sandbox_id == sandbox_id, _c.kind == "command"
    rows = connection.execute(sa.select(_c.id, _c.data).where(*ours).order_by(_c.id))
    return {x.data["pid"]: x.id for x in rows if "pid" in x.data and "status" not in x.data}


def page(
    connection: sa.Connection, sandbox_id: str, after: tuple[int, int] | None, limit: int
) -> list[TranscriptEntry]:
    select = sa.select(_c.id, _c.time, _c.kind, _c.data).where(_c.sandbox_id == sandbox_id)
    if after:
        select = select.where(sa.tuple_(_c.time, _c.id) > after)
    rows = connection.execute(select.order_by(_c.time, _c.id).limit(limit))
    return [TranscriptEntry(*row) for row in rows]
