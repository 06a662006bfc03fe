"""Builds, and their logs."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from sandlot.server.isolation import Isolation
from sandlot.server.model import (
    Authorities,
    Build,
    BuildFailure,
    BuildLine,
    BuildRecord,
    BuildStatus,
    Saved,
    Service,
    Shape,
)
from sandlot.server.store.schema import build_logs, builds, storable, templates

_NAMED = sa.select(builds, templates.c.name).join(templates).order_by(builds.c.created_at)


def put(connection: sa.Connection, record: BuildRecord) -> None:
    build = record.build
    row = {
        "template_id": build.template_id,
        "layers": build.layers,
        "env": build.env,
        "default_user": build.user,
        "workdir": build.workdir,
        "shape": asdict(build.shape),
        "authorities": asdict(build.authorities),
        "service": build.service and asdict(build.service),
        "saved": build.saved and asdict(build.saved),
        "sizes": build.sizes,
        "failure": record.failure and asdict(record.failure),
    }
    plain = "status", "created_at", "updated_at", "tags", "idempotency_key", "node"
    row |= {name: getattr(record, name) for name in plain}
    if not connection.execute(builds.update().where(builds.c.id == build.id), row).rowcount:
        connection.execute(builds.insert(), row | {"id": build.id})


def _typed(stored: dict[str, Any]) -> dict[str, Any]:
    name = stored.get("isolation")
    return stored | {"isolation": Isolation(name)} if name else stored


def _build(row: sa.Row[*tuple[Any, ...]]) -> Build:
    commands = {name: tuple(row.service[name]) for name in ("start", "ready") if row.service}
    return Build(
        *(row.id, row.template_id, row.name, tuple(row.layers), row.env),
        *(row.default_user, row.workdir, Shape(**_typed(row.shape or {}))),
        authorities=Authorities(**row.authorities or {}),
        service=row.service and Service(**row.service | commands),
        saved=row.saved and Saved(**_typed(row.saved)),
        sizes=tuple(row.sizes or ()),
    )


def load(connection: sa.Connection, ids: Collection[str]) -> dict[str, Build]:
    return {row.id: _build(row) for row in connection.execute(_NAMED.where(builds.c.id.in_(ids)))}


def _failure(stored: dict[str, Any]) -> BuildFailure:
    lines = tuple(BuildLine(**each) for each in stored["lines"])
    return BuildFailure(stored["message"], stored["step"], lines)


def records(connection: sa.Connection, *only: sa.ColumnElement[bool]) -> list[BuildRecord]:
    """All but the retired, oldest first."""
    return [
        BuildRecord(
            *(_build(row), BuildStatus(row.status), row.created_at),
            updated_at=row.updated_at or row.created_at,
            tags=tuple(row.tags or ["default"]),
            failure=row.failure and _failure(row.failure),
            idempotency_key=row.idempotency_key,
            node=row.node,
        )
        for row in connection.execute(_NAMED.where(builds.c.status != BuildStatus.RETIRED, *only))
    ]


def add_lines(
    connection: sa.Connection, build: str, first: int, lines: Sequence[BuildLine]
) -> None:
    rows = [
        asdict(x) | {"build_id": build, "number": n, "message": storable(x.message)}
        for n, x in enumerate(lines, first)
    ]
    connection.execute(build_logs.insert(), rows)


def _lines(build_id: str) -> sa.Select[*tuple[Any, ...]]:
    c = build_logs.c
    return sa.select(c.time, c.level, c.kind, c.step, c.message).where(c.build_id == build_id)


def lines(
    connection: sa.Connection, build_id: str, levels: Collection[str], offset: int, limit: int
) -> list[BuildLine]:
    query = _lines(build_id).where(build_logs.c.level.in_(levels)).order_by(build_logs.c.number)
    return [BuildLine(*row) for row in connection.execute(query.offset(offset).limit(limit))]


def last_step(connection: sa.Connection, build_id: str, limit: int) -> list[BuildLine]:
    """The line that began it, and its last lines after that."""
    number = build_logs.c.number
    newest = _lines(build_id).add_columns(number).order_by(number.desc())
    if not (first := connection.execute(newest.where(build_logs.c.kind == "step")).first()):
        return []
    rest = connection.execute(newest.where(number > first.number).limit(limit)).all()
    return [BuildLine(*row[:-1]) for row in (first, *reversed(rest))]
