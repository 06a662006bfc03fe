"""What each node of a cluster last said of itself. Kubernetes says which are members."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from sandlot.server.model import SECOND
from sandlot.server.store.schema import nodes

_c = nodes.c
# Nodes' own clocks may differ.
NOW = sa.literal_column(
    "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS bigint)", sa.BigInteger
)


def report(
    connection: sa.Connection, name: str, said: Mapping[str, Any]
) -> dict[str, tuple[float, dict[str, Any]]]:
    """Returns every node's report, with its age in seconds."""
    values = {"seen_at": NOW, "report": said}
    if not connection.execute(nodes.update().where(_c.name == name).values(values)).rowcount:
        connection.execute(nodes.insert().values(name=name, **values))
    rows = connection.execute(sa.select(_c.name, NOW - _c.seen_at, _c.report))
    return {node: (age / SECOND, report) for node, age, report in rows}


def delete_if_silent(connection: sa.Connection, name: str, seconds: float) -> bool:
    """A report that it makes meanwhile waits for this transaction."""
    silent = _c.seen_at < NOW - int(seconds * SECOND)
    return connection.execute(nodes.delete().where(_c.name == name, silent)).rowcount == 1
