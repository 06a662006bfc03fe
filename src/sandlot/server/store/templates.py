"""Templates and their tags."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from sandlot.server.model import BuildRecord, BuildStatus, Tag, Template
from sandlot.server.records import EventType
from sandlot.server.store import builds as build_rows
from sandlot.server.store import events
from sandlot.server.store.schema import build_logs, builds, sandboxes, snapshots, tags, templates

_PLAIN = "id", "team_id", "name", "created_at", "public", "spawn_count", "last_spawned_at"
_BUILD_EVENTS = {
    BuildStatus.BUILDING: EventType.BUILD_STARTED,
    BuildStatus.READY: EventType.BUILD_SUCCEEDED,
    BuildStatus.ERROR: EventType.BUILD_FAILED,
}


def load(connection: sa.Connection) -> list[Template]:
    live = sa.select(templates).where(templates.c.live_name.is_not(None))
    found = {
        row.id: Template(**{name: getattr(row, name) for name in _PLAIN})
        for row in connection.execute(live.order_by(templates.c.created_at))
    }
    for record in build_rows.records(connection):
        found[record.build.template_id].builds[record.id] = record
    for tag in connection.execute(sa.select(tags)):
        found[tag.template_id].tags[tag.name] = Tag(tag.build_id, tag.created_at)
    return list(found.values())


def put(connection: sa.Connection, changed: Collection[Template]) -> None:
    for template in changed:
        row = {name: getattr(template, name) for name in _PLAIN}
        update = templates.update().where(templates.c.id == row.pop("id"))
        if not connection.execute(update, row).rowcount:
            connection.execute(
                templates.insert(), row | {"id": template.id, "live_name": template.full_name}
            )


def put_build(
    connection: sa.Connection, template: Template, record: BuildRecord, taken: Mapping[str, Tag]
) -> None:
    put(connection, [template])
    build_rows.put(connection, record)
    _set_tags(connection, template.id, taken)
    if kind := _BUILD_EVENTS.get(record.status):
        data = {"templateID": template.id, "name": template.name, "tags": record.tags}
        events.add(connection, kind, template.team_id, record.id, data)


def _note(connection: sa.Connection, kind: EventType, template: Template, **data: object) -> None:
    events.add(connection, kind, template.team_id, template.id, {"name": template.name, **data})


def publish(connection: sa.Connection, template: Template) -> None:
    put(connection, [template])
    _note(connection, EventType.TEMPLATE_UPDATED, template, public=template.public)


def retag(connection: sa.Connection, template: Template, new: Mapping[str, Tag | None]) -> None:
    _set_tags(connection, template.id, new)
    moved = {name: tag and tag.build_id for name, tag in new.items()}
    _note(connection, EventType.TEMPLATE_UPDATED, template, tags=moved)


def _set_tags(connection: sa.Connection, template_id: str, new: Mapping[str, Tag | None]) -> None:
    connection.execute(tags.delete().where(tags.c.template_id == template_id, tags.c.name.in_(new)))
    for name, tag in new.items():
        if tag:
            row = {"build_id": tag.build_id, "created_at": tag.created_at}
            connection.execute(tags.insert(), row | {"template_id": template_id, "name": name})


def retire(connection: sa.Connection, build_ids: Collection[str]) -> None:
    for build_id in build_ids:
        connection.execute(build_logs.delete().where(build_logs.c.build_id == build_id))
        update = builds.update().where(builds.c.id == build_id)
        connection.execute(update, {"status": BuildStatus.RETIRED, "saved": None, "failure": None})


def delete(connection: sa.Connection, template: Template) -> None:
    connection.execute(tags.delete().where(tags.c.template_id == template.id))
    retire(connection, list(template.builds))
    connection.execute(templates.update().where(templates.c.id == template.id), {"live_name": None})
    _note(connection, EventType.TEMPLATE_DELETED, template)


def purge(connection: sa.Connection, in_use: Collection[str]) -> None:
    """Removes what was retired or deleted, once nothing names it."""
    named = sa.union(sa.select(sandboxes.c.build_id), sa.select(snapshots.c.build_id))
    retired = builds.c.status == BuildStatus.RETIRED
    for build_id in connection.scalars(
        sa.select(builds.c.id).where(retired, builds.c.id.not_in(named))
    ).all():
        if build_id not in in_use:
            connection.execute(builds.delete().where(builds.c.id == build_id))
    unbuilt = templates.c.id.not_in(sa.select(builds.c.template_id))
    connection.execute(templates.delete().where(templates.c.live_name.is_(None), unbuilt))
