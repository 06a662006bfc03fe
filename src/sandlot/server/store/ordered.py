"""Rows whose ids must grow in the order of their commits, since readers follow them by cursor.

They are written last in their transaction. In PostgreSQL their ids come from a counter's row, which
stays locked from then until the commit.
"""

from functools import cache
from typing import Any

import sqlalchemy as sa

from sandlot.server.store.schema import changes, counters, events

_PENDING = "sandlot.ordered"  # in a connection's `info`
_LAST = sa.select(counters.c.value).where(counters.c.name == sa.bindparam("table"))
_LAST_IN_SQLITE = sa.text("SELECT seq FROM sqlite_sequence WHERE name = :table")


def is_shared(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"


def add(connection: sa.Connection, table: sa.Table, row: dict[str, Any]) -> None:
    connection.info.setdefault(_PENDING, {}).setdefault(table, []).append(row)


def discard(info: dict[Any, Any]) -> None:
    """Takes a connection's `info`, which a broken connection would not give."""
    info.pop(_PENDING, None)


def has_pending(connection: sa.Connection) -> bool:
    return _PENDING in connection.info


@cache
def _numbered_insert(table: sa.Table) -> sa.Insert:
    """One statement, since every other node waits from here until the commit."""
    step = counters.update().where(counters.c.name == sa.literal_column(f"'{table.name}'"))
    taken = step.values(value=counters.c.value + sa.literal_column("1"))
    number = taken.returning(counters.c.value).cte("taken")
    given = [sa.bindparam(f"new_{x.name}", type_=x.type) for x in table.c if x.name != "id"]
    return table.insert().from_select(table.c.keys(), sa.select(number.c.value, *given))


def flush(connection: sa.Connection) -> None:
    pending = connection.info.pop(_PENDING, {})
    for table in (events, changes):  # always in this order, or two transactions could deadlock
        if not (rows := pending.get(table)):
            continue
        if is_shared(connection):
            named = [{f"new_{name}": value for name, value in row.items()} for row in rows]
            connection.execute(_numbered_insert(table), named)
        else:
            connection.execute(table.insert(), rows)


def last(connection: sa.Connection, table: sa.Table) -> int:
    """The last id that was committed, though its row may have been deleted since."""
    query = _LAST if is_shared(connection) else _LAST_IN_SQLITE
    return connection.scalar(query, {"table": table.name}) or 0


def continue_after(connection: sa.Connection, table: sa.Table, last: int) -> None:
    connection.execute(counters.update().where(counters.c.name == table.name), {"value": last})
