"""Volumes' rows."""

from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.model import VolumeRecord
from sandlot.server.store.schema import volumes


def load(connection: sa.Connection) -> list[VolumeRecord]:
    return [VolumeRecord(**row) for row in connection.execute(sa.select(volumes)).mappings()]


def insert(connection: sa.Connection, record: VolumeRecord) -> None:
    connection.execute(volumes.insert(), asdict(record))


def delete(connection: sa.Connection, volume_id: str) -> None:
    connection.execute(volumes.delete().where(volumes.c.id == volume_id))
