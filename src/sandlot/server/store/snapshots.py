"""Snapshots' rows."""

from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.model import Mount, Size, Snapshot
from sandlot.server.records import EventType
from sandlot.server.store import builds, changes, events
from sandlot.server.store.sandboxes import system_columns, system_of
from sandlot.server.store.schema import snapshots

_PLAIN = (
    *("id", "team_id", "sandbox_id", "env", "memory", "created_at", "name", "bytes"),
    *("idempotency_key", "archive"),
)


def put(connection: sa.Connection, snapshot: Snapshot, replaced: str | None) -> None:
    if replaced:
        delete(connection, replaced)
    row = {name: getattr(snapshot, name) for name in _PLAIN} | asdict(snapshot.size)
    row |= system_columns(snapshot.system) | {"mounts": [*map(asdict, snapshot.mounts)]}
    connection.execute(snapshots.insert(), row)
    data = {"name": snapshot.name, "sandboxID": snapshot.sandbox_id, "memory": snapshot.memory}
    changes.note(connection, "snapshots", snapshot.id)
    events.add(connection, EventType.SNAPSHOT_CREATED, snapshot.team_id, snapshot.id, data)


def delete(connection: sa.Connection, snapshot_id: str) -> None:
    c = snapshots.c
    gone = snapshots.delete().where(c.id == snapshot_id).returning(c.team_id, c.name)
    for team_id, name in connection.execute(gone).all():
        changes.note(connection, "snapshots", snapshot_id)
        events.add(connection, EventType.SNAPSHOT_DELETED, team_id, snapshot_id, {"name": name})


def load(connection: sa.Connection, ids: changes.Subjects = None) -> list[Snapshot]:
    select = sa.select(snapshots).where(sa.true() if ids is None else snapshots.c.id.in_(ids))
    rows = connection.execute(select.order_by(snapshots.c.created_at)).all()
    builds_by_id = builds.load(connection, {row.build_id for row in rows})
    return [
        Snapshot(
            system=system_of(row, builds_by_id[row.build_id]),
            size=Size(row.cpus, row.memory_mb),
            mounts=tuple(Mount(**each) for each in row.mounts),
            **{name: getattr(row, name) for name in _PLAIN},
        )
        for row in rows
    ]
