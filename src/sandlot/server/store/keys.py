"""API keys' rows."""

from collections.abc import Mapping
from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.records import EventType
from sandlot.server.store import callers, changes, events, webhooks
from sandlot.server.store.schema import api_keys
from sandlot.server.tenancy import ApiKey

_c = api_keys.c


def load(connection: sa.Connection) -> list[ApiKey]:
    rows = connection.execute(sa.select(api_keys).order_by(_c.created_at))
    return [ApiKey(**row) for row in rows.mappings()]


def insert(connection: sa.Connection, key: ApiKey) -> None:
    callers.key_id(connection)
    connection.execute(api_keys.insert(), asdict(key))
    data = {"name": key.name, "admin": key.admin}
    changes.note(connection, "keys", key.id)
    events.add(connection, EventType.KEY_CREATED, key.team_id, key.id, data)


def put(connection: sa.Connection, key: ApiKey) -> None:
    """In place of another key with its id."""
    described = {"name": key.name, "admin": key.admin, "ending": key.ending}
    same = api_keys.update().where(_c.id == key.id, _c.digest == key.digest)
    if not connection.execute(same, described).rowcount:
        delete(connection, key)
        connection.execute(api_keys.delete().where(_c.digest == key.digest))
        insert(connection, key)


def delete(connection: sa.Connection, key: ApiKey) -> None:
    if connection.execute(api_keys.delete().where(_c.id == key.id)).rowcount:
        changes.note(connection, "keys", key.id)
        events.add(connection, EventType.KEY_REVOKED, key.team_id, key.id, {"name": key.name})
        webhooks.delete_made_by(connection, key.id)


def note_use(connection: sa.Connection, times: Mapping[str, int]) -> None:
    for key_id, time in sorted(times.items()):  # in one order, or two nodes could deadlock
        earlier = sa.func.coalesce(_c.used_at, 0) < time
        connection.execute(api_keys.update().where(_c.id == key_id, earlier), {"used_at": time})
    changes.note(connection, "keys", "")
