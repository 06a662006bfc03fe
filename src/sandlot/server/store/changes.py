"""What has changed among the things that each node of a cluster keeps in memory."""

from collections import defaultdict
from typing import Literal

import sqlalchemy as sa

from sandlot.server.model import now
from sandlot.server.store import ordered
from sandlot.server.store.schema import changes

Kind = Literal[
    "teams", "keys", "sessions", "templates", "snapshots", "volumes", "webhooks", "nodes"
]
Subjects = set[str] | None  # None for all

_c = changes.c
_SINCE = sa.select(_c.id, _c.kind, _c.subject).where(_c.id > sa.bindparam("cursor")).order_by(_c.id)


def note(connection: sa.Connection, kind: Kind, subject: str) -> None:
    if ordered.is_shared(connection):
        ordered.add(connection, changes, {"time": now(), "kind": kind, "subject": subject})


def newest(connection: sa.Connection) -> int:
    return ordered.last(connection, changes)


def since(connection: sa.Connection, cursor: int) -> tuple[dict[str, set[str]] | None, int]:
    """Subjects by kind, or None if some have been deleted. Also the cursor from which to go on."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    if not (rows := connection.execute(_SINCE, {"cursor": cursor}).all()):
        return found, cursor
    for _, kind, subject in rows:
        found[kind].add(subject)
    return found if rows[0].id == cursor + 1 else None, rows[-1].id


def delete_older(connection: sa.Connection, time: int) -> None:
    """The last stays, to show a node that was away what it has missed."""
    connection.execute(changes.delete().where(_c.time < time, _c.id < newest(connection)))
