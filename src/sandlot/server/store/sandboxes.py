"""Sandboxes' rows. Only `sandboxes.states` may call the functions that set a state."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from sandlot.server.isolation import Isolation
from sandlot.server.model import (
    NO_NODE,
    Alias,
    Build,
    Lifecycle,
    Mount,
    Rest,
    SandboxQuery,
    SandboxRecord,
    Size,
    State,
    System,
    Tally,
)
from sandlot.server.store import builds as build_rows
from sandlot.server.store.schema import builds, sandbox_metadata, sandboxes, templates

_c = sandboxes.c
_TIMEOUT_IF_UNRECORDED = 300
_OWNER = sa.select(_c.node).where(_c.id == sa.bindparam("sandbox"), _c.state != State.ENDED)
_MOST_IDS = 1000  # in one query


def system_columns(system: System) -> dict[str, object]:
    plain = {"agent": system.agent, "trust": system.trust, "disk_mb": system.disk_mb}
    return {"build_id": system.build.id, "isolation": system.isolation, **plain}


def system_of(row: sa.Row[*tuple[Any, ...]], build: Build) -> System:
    return System(build, row.agent, row.trust, row.disk_mb, Isolation(row.isolation))


def insert(connection: sa.Connection, record: SandboxRecord) -> None:
    row = {
        "id": record.id,
        "team_id": record.team_id,
        "node": record.node,
        "generation": record.generation,
        "state": record.state,
        **system_columns(record.system),
        "cpus": record.size.cpus,
        "memory_mb": record.size.memory_mb,
        "started_at": record.started_at,
        "end_at": record.end_at,
        "env": record.env,
        "allow_internet": record.allow_internet,
        "idempotency_key": record.idempotency_key,
        "request_digest": record.request_digest,
        "network": record.sealed_network,
        "timeout": record.timeout,
        "lifecycle": asdict(record.lifecycle),
        "mounts": [*map(asdict, record.mounts)],
        "alias_id": record.alias and record.alias.id,
        "alias_name": record.alias and record.alias.name,
        "tally": asdict(record.tally),
        "transcript": record.transcript,
    }
    connection.execute(sandboxes.insert(), row)
    if pairs := record.metadata.items():
        rows = [{"sandbox_id": record.id, "key": key, "value": value} for key, value in pairs]
        connection.execute(sandbox_metadata.insert(), rows)


def _unchanged(record: SandboxRecord) -> sa.ColumnElement[bool]:
    run = _c.generation == record.generation, _c.state == record.state
    return sa.and_(_c.id == record.id, _c.node == record.node, *run)


def swap(connection: sa.Connection, record: SandboxRecord, **changes: object) -> bool:
    """Changes a row only if its node, state and generation are still those of `record`."""
    return connection.execute(sandboxes.update().where(_unchanged(record)), changes).rowcount == 1


def delete(connection: sa.Connection, record: SandboxRecord) -> bool:
    return connection.execute(sandboxes.delete().where(_unchanged(record))).rowcount == 1


def delete_metadata(connection: sa.Connection, sandbox_id: str) -> None:
    connection.execute(sandbox_metadata.delete().where(sandbox_metadata.c.sandbox_id == sandbox_id))


def delete_ended(connection: sa.Connection, before: int) -> None:
    connection.execute(sandboxes.delete().where(_c.state == State.ENDED, _c.end_at < before))


def get(connection: sa.Connection, sandbox_id: str) -> SandboxRecord | None:
    return next(iter(_load(connection, sa.select(sandboxes).where(_c.id == sandbox_id))), None)


def unended(connection: sa.Connection, node: str) -> list[SandboxRecord]:
    return _load(connection, sa.select(sandboxes).where(_c.node == node, _c.state != State.ENDED))


def owner(connection: sa.Connection, sandbox_id: str) -> str | None:
    """None unless it is running, paused or ending."""
    node: str | None = connection.scalar(_OWNER, {"sandbox": sandbox_id})
    return node


def owners(connection: sa.Connection, ids: Collection[str]) -> dict[str, str]:
    running = sa.select(_c.id, _c.node).where(_c.id.in_(ids), _c.state == State.RUNNING)
    return {row.id: row.node for row in connection.execute(running)}


def made_by(connection: sa.Connection, team_id: str, key: str) -> str | None:
    select = sa.select(_c.id).where(_c.team_id == team_id, _c.idempotency_key == key)
    sandbox_id: str | None = connection.scalar(select)
    return sandbox_id


def ids_on(connection: sa.Connection, node: str | None) -> set[str]:
    """For None, those on any node."""
    where = _c.node != NO_NODE if node is None else _c.node == node
    return set(connection.scalars(sa.select(_c.id).where(where, _c.state != State.ENDED)))


def awaiting_a_node(connection: sa.Connection, time: int, limit: int) -> list[str]:
    """Those that are on their way to another, and those whose retention has run out by then."""
    due = sa.or_(_c.resume_until.is_not(None), _c.expires_at <= time)
    select = sa.select(_c.id).where(_c.node == NO_NODE, due)
    return [*connection.scalars(select.order_by(sa.func.random()).limit(limit))]


def count_from(connection: sa.Connection, template_id: str) -> int:
    built = _c.build_id.in_(sa.select(builds.c.id).where(builds.c.template_id == template_id))
    live = _c.state.in_([State.RUNNING, State.PAUSED])
    return (
        connection.scalar(sa.select(sa.func.count()).where(built, live, _c.alias_id.is_(None))) or 0
    )


def search(connection: sa.Connection, query: SandboxQuery) -> list[SandboxRecord]:
    select = sa.select(sandboxes).where(_c.team_id == query.team_id, _c.state.in_(query.states))
    for key, value in query.metadata.items():
        pair = sandbox_metadata.c
        select = select.where(
            sa.exists().where(pair.sandbox_id == _c.id, pair.key == key, pair.value == value)
        )
    if query.template is not None:
        named = sa.or_(templates.c.id == query.template, templates.c.name == query.template)
        built = _c.build_id.in_(sa.select(builds.c.id).join(templates).where(named))
        aliased = sa.or_(_c.alias_id == query.template, _c.alias_name == query.template)
        select = select.where(sa.or_(aliased, sa.and_(built, _c.alias_id.is_(None))))
    if query.started_after is not None:
        select = select.where(_c.started_at >= query.started_after)
    order = _c.started_at, _c.id
    if query.after:
        position = sa.tuple_(*order)
        select = select.where(position > query.after if query.ascending else position < query.after)
    direction = sa.asc if query.ascending else sa.desc
    return _load(connection, select.order_by(*map(direction, order)).limit(query.limit))


def _load(connection: sa.Connection, select: sa.Select[*tuple[Any, ...]]) -> list[SandboxRecord]:
    rows = connection.execute(select).all()
    if not rows:
        return []
    builds_by_id = build_rows.load(connection, {row.build_id for row in rows})
    metadata: defaultdict[str, dict[str, str]] = defaultdict(dict)
    ids = [row.id for row in rows] if len(rows) <= _MOST_IDS else select.with_only_columns(_c.id)
    chosen = sandbox_metadata.c.sandbox_id.in_(ids)
    for pair in connection.execute(sa.select(sandbox_metadata).where(chosen)):
        metadata[pair.sandbox_id][pair.key] = pair.value
    return [
        SandboxRecord(
            id=row.id,
            team_id=row.team_id,
            node=row.node,
            generation=row.generation,
            state=State(row.state),
            system=system_of(row, builds_by_id[row.build_id]),
            size=Size(row.cpus, row.memory_mb),
            started_at=row.started_at,
            end_at=row.end_at,
            env=row.env,
            metadata=metadata[row.id],
            allow_internet=row.allow_internet,
            idempotency_key=row.idempotency_key,
            request_digest=row.request_digest,
            end_reason=row.end_reason,
            sealed_network=row.network,
            timeout=row.timeout or _TIMEOUT_IF_UNRECORDED,
            lifecycle=Lifecycle(**row.lifecycle or {}),
            rest=Rest(row.rest) if row.rest else None,
            mounts=tuple(Mount(**each) for each in row.mounts or ()),
            alias=Alias(row.alias_id, row.alias_name) if row.alias_id else None,
            tally=Tally(**row.tally or {}),
            transcript=row.transcript,
            archive=row.archive,
            resume_until=row.resume_until,
        )
        for row in rows
    ]
