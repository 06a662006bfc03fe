"""The build cache's rows."""

from collections.abc import Collection
from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.model import CacheEntry
from sandlot.server.store.schema import build_cache


def load(connection: sa.Connection) -> list[CacheEntry]:
    rows = connection.execute(sa.select(build_cache).order_by(build_cache.c.used_at))
    return [CacheEntry(**row) for row in rows.mappings()]


def put(connection: sa.Connection, entries: Collection[CacheEntry]) -> None:
    delete(connection, [each.key for each in entries])
    connection.execute(build_cache.insert(), [*map(asdict, entries)])


def delete(connection: sa.Connection, keys: Collection[str]) -> None:
    query = build_cache.delete().where(build_cache.c.key == sa.bindparam("gone"))
    connection.execute(query, [{"gone": key} for key in keys])
