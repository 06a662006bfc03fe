"""What teams have of their limits, across a cluster."""

from collections.abc import Callable
from contextvars import ContextVar

import sqlalchemy as sa

from sandlot.server.model import SECOND, State, now
from sandlot.server.store.nodes import NOW
from sandlot.server.store.schema import claims, rates, sandboxes
from sandlot.server.tenancy import Share

CLAIM: ContextVar[str | None] = ContextVar("claim", default=None)  # that the present work holds
_FORGOTTEN = 3600 * SECOND  # a claim whose node could not give it back

_c, _s = claims.c, sandboxes.c


def of_sandboxes(connection: sa.Connection, team_id: str, with_disk: bool) -> Share:
    """With the claims, as of one moment. Only the disk takes a pass over those that are paused."""
    zero, total = sa.literal(0), sa.func.sum
    ours = _s.team_id == team_id
    running = _s.state.in_([State.RUNNING, State.ENDING]), _s.rest.is_(None)
    moving = _s.state == State.PAUSED, _s.resume_until.is_not(None)
    sizes = sa.select(sa.func.count(), total(_s.cpus), total(_s.memory_mb), zero)
    claimed = _c.team_id == team_id, _c.time > now() - _FORGOTTEN
    parts = [
        sizes.where(ours, *running),
        sizes.where(ours, *moving),
        sa.select(*map(total, (_c["count"], _c.cpus, _c.memory_mb, _c.disk_mb))).where(*claimed),
    ]
    if with_disk:
        parts.append(
            sa.select(zero, zero, zero, total(_s.disk_mb)).where(ours, _s.state != State.ENDED)
        )
    rows = connection.execute(sa.union_all(*parts)).all()
    return Share(*(sum(int(each or 0) for each in column) for column in zip(*rows, strict=True)))


def claim(connection: sa.Connection, claim_id: str, team_id: str, node: str, share: Share) -> None:
    amounts = dict(zip(("count", "cpus", "memory_mb", "disk_mb"), share, strict=True))
    named = {"id": claim_id, "team_id": team_id, "node": node, "time": now()}
    connection.execute(claims.insert(), named | amounts)


def is_claimed(connection: sa.Connection, claim_id: str) -> bool:
    connection.execute(claims.delete().where(_c.id == claim_id, _c.time <= now() - _FORGOTTEN))
    return connection.scalar(sa.select(_c.id).where(_c.id == claim_id)) is not None


def settle(connection: sa.Connection) -> None:
    """In the transaction from which what was claimed counts by itself, so never twice."""
    if claim_id := CLAIM.get():
        connection.execute(claims.delete().where(_c.id == claim_id))


def release(connection: sa.Connection, claim_id: str, node: str) -> None:
    connection.execute(claims.delete().where(_c.id == claim_id, _c.node == node))


def release_all(connection: sa.Connection, node: str) -> None:
    connection.execute(claims.delete().where(_c.node == node))


def spend_request(
    connection: sa.Connection, team_id: str, spend: Callable[[float, float], float]
) -> None:
    """`spend` takes how many were spent, and how many seconds ago. It gives the new count."""
    this = rates.c.team_id == team_id
    select = sa.select(rates.c.spent, NOW - rates.c.time).where(this).with_for_update()
    if (row := connection.execute(select).first()) is None:
        from sqlalchemy.dialects.postgresql import insert

        fresh = insert(rates).values(team_id=team_id, spent=0, time=NOW)
        connection.execute(fresh.on_conflict_do_nothing())
        row = connection.execute(select).one()
    spent = spend(row[0], max(0, row[1]) / SECOND)
    connection.execute(rates.update().where(this).values(spent=spent, time=NOW))
