"""Volumes' rows."""

from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.model import VolumeRecord
from sandlot.server.records import EventType
from sandlot.server.store import events
from sandlot.server.store.schema import volumes


def load(connection: sa.Connection) -> list[VolumeRecord]:
    return [VolumeRecord(**row) for row in connection.execute(sa.select(volumes)).mappings()]


def insert(connection: sa.Connection, record: VolumeRecord) -> None:
    connection.execute(volumes.insert(), asdict(record))
    data = {"name": record.name, "sizeMB": record.size_mb}
    events.add(connection, EventType.VOLUME_CREATED, record.team_id, record.id, data)


def delete(connection: sa.Connection, volume_id: str) -> None:
    gone = volumes.delete().where(volumes.c.id == volume_id)
    for team_id, name in connection.execute(
        gone.returning(volumes.c.team_id, volumes.c.name)
    ).all():
        events.add(connection, EventType.VOLUME_DELETED, team_id, volume_id, {"name": name})
