"""Volumes' rows."""

from collections.abc import Collection
from dataclasses import asdict, fields

import sqlalchemy as sa

from sandlot.server.model import State, VolumeRecord
from sandlot.server.records import EventType
from sandlot.server.store import changes, events
from sandlot.server.store.schema import sandboxes, volumes

_c = volumes.c


def load(connection: sa.Connection) -> list[VolumeRecord]:
    select = sa.select(*(volumes.c[each.name] for each in fields(VolumeRecord)))
    return [VolumeRecord(**row) for row in connection.execute(select).mappings()]


def insert(connection: sa.Connection, record: VolumeRecord) -> None:
    connection.execute(volumes.insert(), asdict(record))
    data = {"name": record.name, "sizeMB": record.size_mb}
    changes.note(connection, "volumes", record.id)
    events.add(connection, EventType.VOLUME_CREATED, record.team_id, record.id, data)


def delete(connection: sa.Connection, volume_id: str) -> None:
    gone = volumes.delete().where(volumes.c.id == volume_id)
    for team_id, name in connection.execute(
        gone.returning(volumes.c.team_id, volumes.c.name)
    ).all():
        changes.note(connection, "volumes", volume_id)
        events.add(connection, EventType.VOLUME_DELETED, team_id, volume_id, {"name": name})


def mounted_by(connection: sa.Connection, record: VolumeRecord) -> list[str]:
    """The ids of sandboxes, on any node or none."""
    s = sandboxes.c
    maybe = sa.cast(s.mounts, sa.String).contains(f'"{record.name}"', autoescape=True)
    ours = s.team_id == record.team_id, s.state != State.ENDED
    rows = connection.execute(sa.select(s.id, s.mounts).where(*ours, maybe))
    return [row.id for row in rows if any(each["volume"] == record.name for each in row.mounts)]


def nodes_of(connection: sa.Connection, ids: Collection[str]) -> set[str]:
    return set(connection.scalars(sa.select(_c.node).where(_c.id.in_(ids), _c.node.is_not(None))))


def leased(connection: sa.Connection, node: str) -> set[str]:
    return set(connection.scalars(sa.select(_c.id).where(_c.node == node)))


def lease(
    connection: sa.Connection, volume_id: str, node: str
) -> tuple[str, bool, str | None] | None:
    """Takes it if it is free. Gives its node, whether it was seized, and any archive."""
    this = _c.id == volume_id
    connection.execute(volumes.update().where(this, _c.node.is_(None)), {"node": node})
    row = connection.execute(sa.select(_c.node, _c.seized, _c.archive).where(this)).first()
    return (row.node, row.seized, row.archive) if row else None


def mark_sound(connection: sa.Connection, volume_id: str, node: str) -> None:
    ours = volumes.update().where(_c.id == volume_id, _c.node == node)
    connection.execute(ours, {"seized": False, "archive": None})


def end_lease(connection: sa.Connection, volume_id: str, node: str) -> None:
    connection.execute(volumes.update().where(_c.id == volume_id, _c.node == node), {"node": None})


def seize(connection: sa.Connection, node: str) -> None:
    connection.execute(volumes.update().where(_c.node == node), {"node": None, "seized": True})
