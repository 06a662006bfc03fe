"""Templates and their builds."""

from collections.abc import Collection

import sqlalchemy as sa

from sandlot.server.model import Build, now
from sandlot.server.store.schema import builds, templates


def add_template(connection: sa.Connection, build: Build) -> None:
    """Adds a template with its first build."""
    template = {"id": build.template_id, "name": build.template_name, "created_at": now()}
    connection.execute(templates.insert(), template)
    connection.execute(
        builds.insert().values(
            id=build.id,
            template_id=build.template_id,
            layers=build.layers,
            env=build.env,
            default_user=build.user,
            workdir=build.workdir,
            created_at=now(),
        )
    )


def load(connection: sa.Connection, ids: Collection[str] | None = None) -> dict[str, Build]:
    """These builds or all, by id, oldest first."""
    query = sa.select(builds, templates.c.name).join(templates).order_by(builds.c.created_at)
    if ids is not None:
        query = query.where(builds.c.id.in_(ids))
    return {
        row.id: Build(
            row.id,
            row.template_id,
            row.name,
            tuple(row.layers),
            row.env,
            row.default_user,
            row.workdir,
        )
        for row in connection.execute(query)
    }
