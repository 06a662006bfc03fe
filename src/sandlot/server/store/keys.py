"""Teams and their API keys."""

import sqlalchemy as sa

from sandlot.server.model import now
from sandlot.server.store.schema import api_keys, teams


def put(connection: sa.Connection, team_id: str, key_id: str, digest: str) -> None:
    """Gives a key this digest, making the key and its team if they are new."""
    if not connection.scalar(sa.select(teams.c.id).where(teams.c.id == team_id)):
        connection.execute(teams.insert().values(id=team_id, name=team_id, created_at=now()))
    if not connection.scalar(sa.select(api_keys.c.id).where(api_keys.c.digest == digest)):
        connection.execute(api_keys.delete().where(api_keys.c.id == key_id))
        row = {"id": key_id, "team_id": team_id, "digest": digest, "created_at": now()}
        connection.execute(api_keys.insert(), row)


def teams_by_digest(connection: sa.Connection) -> dict[str, str]:
    return {row.digest: row.team_id for row in connection.execute(sa.select(api_keys))}
