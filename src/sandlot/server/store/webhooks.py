"""Webhooks' rows. Their URLs come and go sealed."""

from dataclasses import asdict, replace

import sqlalchemy as sa

from sandlot.server.records import EventType, Webhook
from sandlot.server.store import callers, changes, events
from sandlot.server.store.schema import webhooks

_c = webhooks.c


def load(connection: sa.Connection, *only: sa.ColumnElement[bool]) -> list[Webhook]:
    rows = connection.execute(sa.select(webhooks).where(*only).order_by(_c.created_at)).mappings()
    return [Webhook(**{**row, "types": tuple(row["types"])}) for row in rows]


def insert(connection: sa.Connection, webhook: Webhook, origin: str) -> Webhook:
    """It begins with the next event."""
    data = {"origin": origin, "types": webhook.types, "allTeams": webhook.all_teams}
    changes.note(connection, "webhooks", webhook.id)
    events.add(connection, EventType.WEBHOOK_CREATED, webhook.team_id, webhook.id, data)
    webhook = replace(webhook, cursor=events.newest(connection), key_id=callers.key_id(connection))
    connection.execute(webhooks.insert(), asdict(webhook))
    return webhook


def exists(connection: sa.Connection, webhook_id: str) -> bool:
    return connection.scalar(sa.select(_c.id).where(_c.id == webhook_id)) is not None


def advance(connection: sa.Connection, webhook_id: str, cursor: int) -> None:
    connection.execute(webhooks.update().where(_c.id == webhook_id), {"cursor": cursor})


def delete(connection: sa.Connection, webhook: Webhook) -> None:
    if connection.execute(webhooks.delete().where(_c.id == webhook.id)).rowcount:
        changes.note(connection, "webhooks", webhook.id)
        events.add(connection, EventType.WEBHOOK_DELETED, webhook.team_id, webhook.id, {})


def delete_made_by(connection: sa.Connection, key_id: str) -> None:
    """Those that get all teams' events, which only that key's rights allowed."""
    for webhook in load(connection, _c.key_id == key_id, _c.all_teams):
        delete(connection, webhook)
