"""Secrets' rows. Their values come and go sealed."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from sandlot.server.model import SecretRecord
from sandlot.server.records import EventType
from sandlot.server.store import events
from sandlot.server.store.schema import secrets, teams

_c = secrets.c


def _load(connection: sa.Connection, select: sa.Select[*tuple[Any, ...]]) -> list[SecretRecord]:
    return [SecretRecord(**row) for row in connection.execute(select).mappings()]


def find(connection: sa.Connection, team_id: str, id_or_name: str) -> SecretRecord | None:
    named = sa.or_(_c.id == id_or_name, _c.name == id_or_name)
    return next(
        iter(_load(connection, sa.select(secrets).where(_c.team_id == team_id, named))), None
    )


def lock(connection: sa.Connection, team_id: str) -> None:
    """Another node's write to this team's secrets waits for the transaction's end."""
    team = sa.select(teams.c.id).where(teams.c.id == team_id)
    connection.execute(team.with_for_update(key_share=True)).close()


def page(connection: sa.Connection, team_id: str, after: str, limit: int) -> list[SecretRecord]:
    select = sa.select(secrets).where(_c.team_id == team_id, _c.name > after)
    return _load(connection, select.order_by(_c.name).limit(limit))


def count(connection: sa.Connection, team_id: str) -> int:
    return connection.execute(sa.select(sa.func.count()).where(_c.team_id == team_id)).scalar_one()


def _note(connection: sa.Connection, kind: EventType, record: SecretRecord) -> None:
    data = {"name": record.name, "version": record.version}
    events.add(connection, kind, record.team_id, record.id, data)


def insert(connection: sa.Connection, record: SecretRecord) -> None:
    connection.execute(secrets.insert(), asdict(record))
    _note(connection, EventType.SECRET_CREATED, record)


def replace(connection: sa.Connection, record: SecretRecord) -> None:
    connection.execute(secrets.update().where(_c.id == record.id), asdict(record))
    _note(connection, EventType.SECRET_UPDATED, record)


def delete(connection: sa.Connection, record: SecretRecord) -> None:
    connection.execute(secrets.delete().where(_c.id == record.id))
    _note(connection, EventType.SECRET_DELETED, record)
