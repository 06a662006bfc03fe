"""Which blobs a cluster has stored, and which of those nothing names."""

import sqlalchemy as sa

from sandlot.server.model import now
from sandlot.server.store.schema import blobs, builds, sandboxes, snapshots, volumes

_c = blobs.c


def touch(connection: sa.Connection, digest: str) -> None:
    if not connection.execute(
        blobs.update().where(_c.digest == digest), {"used_at": now()}
    ).rowcount:
        connection.execute(blobs.insert(), {"digest": digest, "used_at": now()})


def is_idle(connection: sa.Connection, digest: str, since: int) -> bool:
    return bool(connection.scalar(sa.select(_c.used_at < since).where(_c.digest == digest)))


def delete(connection: sa.Connection, digest: str) -> None:
    connection.execute(blobs.delete().where(_c.digest == digest))


def unnamed(connection: sa.Connection, idle_since: int) -> set[str]:
    """Whoever is about to name one has touched it first."""
    unarchived = (
        ~sa.exists().where(table.c.archive == _c.digest)
        for table in (sandboxes, snapshots, volumes)
    )
    found = set(
        connection.scalars(sa.select(_c.digest).where(_c.used_at < idle_since, *unarchived))
    )
    for table in (sandboxes, snapshots):
        for parts in connection.execute(sa.select(table.c.agent, table.c.trust).distinct()):
            found -= {*parts}
    for layers, saved in connection.execute(sa.select(builds.c.layers, builds.c.saved)):
        found -= {*layers, *((saved or {}).get(name) for name in ("agent", "trust", "archive"))}
    return found
