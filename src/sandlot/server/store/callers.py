"""The key that a transaction is for."""

import sqlalchemy as sa

from sandlot.server.calls import CALL
from sandlot.server.errors import Unauthenticated
from sandlot.server.store.schema import api_keys


def key_id(connection: sa.Connection) -> str | None:
    """Refuses one that was revoked since its request began, which a slow body can make long ago."""
    if not ((call := CALL.get()) and call.key_id):
        return None
    if not connection.scalar(sa.select(api_keys.c.id).where(api_keys.c.id == call.key_id)):
        raise Unauthenticated("the API key has been revoked")
    return call.key_id
