"""The record of ended sandboxes."""

from collections import defaultdict
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from sandlot.server.records import EndedSandbox, HistoryFilter, Total
from sandlot.server.store.schema import history, history_metadata, transcripts

_c, _pair = history.c, history_metadata.c
_PLAIN = [each.name for each in fields(EndedSandbox) if each.name != "metadata"]
_NEWEST_FIRST = _c.ended_at.desc(), _c.id.desc()


def insert(connection: sa.Connection, ended: EndedSandbox) -> None:
    connection.execute(history.insert(), {name: getattr(ended, name) for name in _PLAIN})
    if pairs := ended.metadata.items():
        rows = [{"sandbox_id": ended.id, "key": key, "value": value} for key, value in pairs]
        connection.execute(history_metadata.insert(), rows)


def _load(connection: sa.Connection, select: sa.Select[*tuple[Any, ...]]) -> list[EndedSandbox]:
    rows = connection.execute(select).mappings().all()
    metadata: defaultdict[str, dict[str, str]] = defaultdict(dict)
    chosen = _pair.sandbox_id.in_([row["id"] for row in rows])
    for pair in connection.execute(sa.select(history_metadata).where(chosen)):
        metadata[pair.sandbox_id][pair.key] = pair.value
    return [EndedSandbox(**row, metadata=metadata[row["id"]]) for row in rows]


def get(connection: sa.Connection, team_id: str, sandbox_id: str) -> EndedSandbox | None:
    select = sa.select(history).where(_c.id == sandbox_id, _c.team_id == team_id)
    return next(iter(_load(connection, select)), None)


def _conditions(wanted: HistoryFilter) -> list[sa.ColumnElement[bool]]:
    found = [_c.team_id == wanted.team_id]
    for key, value in wanted.metadata.items():
        has = _pair.sandbox_id == _c.id, _pair.key == key, _pair.value == value
        found.append(sa.exists().where(*has))
    if wanted.template is not None:
        found.append(sa.or_(_c.template_id == wanted.template, _c.template_name == wanted.template))
    if wanted.ended_after is not None:
        found.append(_c.ended_at >= wanted.ended_after)
    if wanted.ended_before is not None:
        found.append(_c.ended_at < wanted.ended_before)
    return found


def search(
    connection: sa.Connection, wanted: HistoryFilter, after: tuple[int, str] | None, limit: int
) -> list[EndedSandbox]:
    """Last to end first. `after` is the end and id of the last one on the previous page."""
    select = sa.select(history).where(*_conditions(wanted))
    if after:
        select = select.where(sa.tuple_(_c.ended_at, _c.id) < after)
    return _load(connection, select.order_by(*_NEWEST_FIRST).limit(limit))


def totals(
    connection: sa.Connection, wanted: HistoryFilter, key: str | None, limit: int
) -> list[Total]:
    """For each value of a key of the metadata, most CPU time first."""
    tag = history_metadata.alias()
    # As floats, since nanoseconds would overflow at 292 years.
    run_time, cpu_ns = (sa.func.sum(sa.cast(each, sa.Float)) for each in (_c.run_time, _c.cpu_ns))
    select = (
        sa.select(tag.c.value, sa.func.count(), run_time, cpu_ns, sa.func.max(_c.peak_memory))
        .select_from(history.outerjoin(tag, (tag.c.sandbox_id == _c.id) & (tag.c.key == key)))
        .where(*_conditions(wanted))
        .group_by(tag.c.value)
        .order_by(cpu_ns.desc(), tag.c.value)
    )
    return [
        Total(value, count, int(ran), int(spent), peak)
        for value, count, ran, spent, peak in connection.execute(select.limit(limit))
    ]


def delete_older(connection: sa.Connection, team_id: str, time: int, kept: int, limit: int) -> int:
    """Of those that ended before `time`, and of all but the newest `kept`, at most `limit`."""
    ends = sa.select(_c.ended_at).where(_c.team_id == team_id).order_by(*_NEWEST_FIRST)
    if (surplus := connection.scalar(ends.offset(kept).limit(1))) is not None:
        time = max(time, surplus + 1)
    old = sa.select(_c.id).where(_c.team_id == team_id, _c.ended_at < time).limit(limit)
    if ids := connection.scalars(old).all():
        connection.execute(transcripts.delete().where(transcripts.c.sandbox_id.in_(ids)))
        connection.execute(history.delete().where(_c.id.in_(ids)))
    return len(ids)
