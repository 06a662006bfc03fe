"""The audit log. An event is added in the transaction that makes the change, so none is missed."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from sandlot.server.calls import CALL
from sandlot.server.errors import InvalidArgument
from sandlot.server.model import now
from sandlot.server.records import Event, EventFilter, EventType, Notice
from sandlot.server.store import ordered
from sandlot.server.store.schema import events, teams

ADDED = "sandlot.events"  # in a connection's `info`: a Notice of each in this transaction
# An administrator's acts, which a team cannot push out of the log by being busy.
_ADMINISTRATIVE = [each for each in EventType if each.startswith(("team.", "key.", "history."))]

_c = events.c


def moment(time: int) -> str:
    """A time, as an event's data has it."""
    at = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time)
    return at.isoformat().replace("+00:00", "Z")


def add(
    connection: sa.Connection,
    kind: EventType,
    team_id: str | None,
    subject: str,
    data: Mapping[str, Any],
) -> None:
    """`data` is shown as it is, so it has the API's names and holds no secret."""
    call = CALL.get()
    row = {"time": now(), "type": kind.value, "team_id": team_id, "subject": subject, "data": data}
    by = {"key_id": call and call.key_id, "request_id": call and call.request_id}
    ordered.add(connection, events, row | by)
    connection.info.setdefault(ADDED, []).append(Notice(team_id, kind, subject))


def newest(connection: sa.Connection) -> int:
    """The last id that was given, though its event may have been deleted since."""
    ordered.flush(connection)
    return ordered.last(connection, events)


def _matching(wanted: EventFilter) -> sa.Select[*tuple[Any, ...]]:
    select = sa.select(events)
    if wanted.team_id is not None:
        # A deleted team's events stay, for administrators, and its name may be taken again.
        since = sa.select(teams.c.created_at).where(teams.c.id == wanted.team_id).scalar_subquery()
        select = select.where(_c.team_id == wanted.team_id, _c.time + 0 >= since)  # not by index
    if wanted.types:
        select = select.where(_c.type.in_(wanted.types))
    return select if wanted.subject is None else select.where(_c.subject == wanted.subject)


def after(
    connection: sa.Connection, wanted: EventFilter, cursor: int, limit: int
) -> tuple[list[Event], int]:
    """Oldest first, with the cursor from which to go on."""
    if cursor > (last := newest(connection)):
        raise InvalidArgument(
            f"the cursor {cursor} is beyond the newest event: it is another server's, or an older "
            "backup was restored. Start again without a cursor, or from 0"
        )
    select = _matching(wanted).where(_c.id > cursor, _c.id <= last).order_by(_c.id).limit(limit)
    found = [Event(**row) for row in connection.execute(select).mappings()]
    return found, found[-1].id if len(found) == limit else last


def before(
    connection: sa.Connection, wanted: EventFilter, cursor: int | None, limit: int
) -> list[Event]:
    """Newest first."""
    select = _matching(wanted) if cursor is None else _matching(wanted).where(_c.id < cursor)
    rows = connection.execute(select.order_by(_c.id.desc()).limit(limit))
    return [Event(**row) for row in rows.mappings()]


def delete_older(connection: sa.Connection, time: int, limit: int) -> int:
    old = sa.select(_c.id).where(_c.time < time).limit(limit)
    return connection.execute(events.delete().where(_c.id.in_(old))).rowcount


def delete_surplus(connection: sa.Connection, team_id: str, kept: int, limit: int) -> int:
    ours = sa.select(_c.id).where(_c.team_id == team_id)
    if (last := connection.scalar(ours.order_by(_c.id.desc()).offset(kept).limit(1))) is None:
        return 0
    old = ours.where(_c.id <= last, _c.type.not_in(_ADMINISTRATIVE)).limit(limit)
    return connection.execute(events.delete().where(_c.id.in_(old))).rowcount
