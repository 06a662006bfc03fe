"""The build cache's rows. In a cluster each node's keys begin with its `prefix`."""

from collections.abc import Collection
from dataclasses import asdict

import sqlalchemy as sa

from sandlot.server.model import CacheEntry
from sandlot.server.store.schema import build_cache


def load(connection: sa.Connection, prefix: str = "") -> list[CacheEntry]:
    ours = sa.select(build_cache).where(build_cache.c.key.startswith(prefix, autoescape=True))
    rows = connection.execute(ours.order_by(build_cache.c.used_at)).mappings()
    return [CacheEntry(**{**row, "key": row["key"].removeprefix(prefix)}) for row in rows]


def put(connection: sa.Connection, entries: Collection[CacheEntry], prefix: str = "") -> None:
    delete(connection, [each.key for each in entries], prefix)
    connection.execute(build_cache.insert(), [asdict(x) | {"key": prefix + x.key} for x in entries])


def delete(connection: sa.Connection, keys: Collection[str], prefix: str = "") -> None:
    query = build_cache.delete().where(build_cache.c.key == sa.bindparam("gone"))
    connection.execute(query, [{"gone": prefix + key} for key in keys])
