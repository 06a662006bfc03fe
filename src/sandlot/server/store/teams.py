"""Teams' rows."""

from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.errors import WrongState
from sandlot.server.isolation import Isolation
from sandlot.server.model import State
from sandlot.server.records import EventType
from sandlot.server.store import changes, events, keys, schema
from sandlot.server.store.schema import teams
from sandlot.server.tenancy import Limits, Team

# By the names that the API and events have for them.
LIMIT_NAMES = {
    "sandboxes": "sandboxes",
    "cpus": "cpuCount",
    "memory_mb": "memoryMB",
    "disk_mb": "diskMB",
    "lifetime": "lifetimeSeconds",
    "requests_per_minute": "requestsPerMinute",
}


def load(connection: sa.Connection) -> list[Team]:
    return [
        Team(
            row.id,
            row.created_at,
            Limits(**row.limits or {}),
            row.transcripts,
            Isolation(row.isolation),
        )
        for row in connection.execute(sa.select(teams))
    ]


def put(connection: sa.Connection, team: Team) -> None:
    limits = asdict(team.limits)
    row = {"limits": limits, "transcripts": team.transcripts, "isolation": team.isolation}
    kind = EventType.TEAM_UPDATED
    if not connection.execute(teams.update().where(teams.c.id == team.id), row).rowcount:
        kind, named = EventType.TEAM_CREATED, {"id": team.id, "name": team.id}
        connection.execute(teams.insert(), row | named | {"created_at": team.created_at})
    data = row | {"limits": {LIMIT_NAMES[name]: value for name, value in limits.items()}}
    changes.note(connection, "teams", team.id)
    events.add(connection, kind, team.id, team.id, data)


def delete(connection: sa.Connection, team_id: str) -> None:
    """With its keys and all that is kept about its sandboxes, but for the events."""
    sandboxes, templates = schema.sandboxes, schema.templates
    connection.execute(
        sandboxes.delete().where(sandboxes.c.team_id == team_id, sandboxes.c.state == State.ENDED)
    )
    tables = sandboxes, templates, schema.snapshots, schema.volumes, schema.secrets, schema.webhooks
    owned = []
    for table in tables:
        select = sa.select(sa.func.count()).where(table.c.team_id == team_id)
        live = select.where(templates.c.live_name.is_not(None)) if table is templates else select
        if count := connection.scalar(live):
            owned.append(f"{table.name}: {count}")
    if owned:
        raise WrongState(f"team {team_id} is not empty ({', '.join(owned)}); remove those first")
    for key in keys.load(connection):
        if key.team_id == team_id:
            keys.delete(connection, key)
    history, transcripts = schema.history, schema.transcripts
    ended = sa.select(history.c.id).where(history.c.team_id == team_id)
    connection.execute(transcripts.delete().where(transcripts.c.sandbox_id.in_(ended)))
    connection.execute(history.delete().where(history.c.team_id == team_id))
    connection.execute(teams.delete().where(teams.c.id == team_id))
    changes.note(connection, "teams", team_id)
    events.add(connection, EventType.TEAM_DELETED, team_id, team_id, {})
