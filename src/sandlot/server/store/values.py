"""Small things that the nodes of a cluster share, as JSON."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import sqlalchemy as sa

from sandlot.server.store import changes
from sandlot.server.store.schema import shared_values

Kind = Literal["authority", "sessions"]
_c = shared_values.c


def load(connection: sa.Connection, kind: Kind) -> dict[str, Any]:
    return {
        x.name: x.value for x in connection.execute(shared_values.select().where(_c.kind == kind))
    }


def change(
    connection: sa.Connection, kind: Kind, added: Mapping[str, Any], removed: Collection[str] = ()
) -> None:
    connection.execute(shared_values.delete().where(_c.kind == kind, _c.name.in_(removed)))
    for name, value in added.items():
        connection.execute(shared_values.insert(), {"kind": kind, "name": name, "value": value})
    if kind == "sessions":
        changes.note(connection, kind, "")
