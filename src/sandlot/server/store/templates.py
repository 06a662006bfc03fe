"""Templates and their tags."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from sandlot.server.model import BuildRecord, BuildStatus, Tag, Template, now
from sandlot.server.records import EventType
from sandlot.server.store import builds as build_rows
from sandlot.server.store import changes, events
from sandlot.server.store.schema import build_logs, builds, sandboxes, snapshots, tags, templates

_PLAIN = "id", "team_id", "name", "created_at", "public", "spawn_count", "last_spawned_at"
_BUILD_EVENTS = {
    BuildStatus.BUILDING: EventType.BUILD_STARTED,
    BuildStatus.READY: EventType.BUILD_SUCCEEDED,
    BuildStatus.ERROR: EventType.BUILD_FAILED,
}


def load(connection: sa.Connection, ids: changes.Subjects = None) -> list[Template]:
    wanted = sa.true() if ids is None else templates.c.id.in_(ids)
    live = sa.select(templates).where(templates.c.live_name.is_not(None), wanted)
    found = {
        row.id: Template(**{name: getattr(row, name) for name in _PLAIN})
        for row in connection.execute(live.order_by(templates.c.created_at))
    }
    # Another node may commit between these queries. Its change is then loaded again.
    taken = connection.execute(sa.select(tags).join(templates).where(wanted)).all()
    for record in build_rows.records(connection, wanted):
        if template := found.get(record.build.template_id):
            template.builds[record.id] = record
    for tag in taken:
        if (template := found.get(tag.template_id)) and tag.build_id in template.builds:
            template.tags[tag.name] = Tag(tag.build_id, tag.created_at)
    return [each for each in found.values() if each.builds]


def put(connection: sa.Connection, template: Template) -> None:
    update = templates.update().where(templates.c.id == template.id)
    if not connection.execute(update, {"public": template.public}).rowcount:
        row = {name: getattr(template, name) for name in _PLAIN}
        connection.execute(templates.insert(), row | {"live_name": template.full_name})


def add_spawns(connection: sa.Connection, spawns: Mapping[str, tuple[int, int | None]]) -> None:
    """By template: how many more, and when the last was."""
    for template_id, (count, time) in sorted(spawns.items()):
        update = templates.update().where(templates.c.id == template_id)
        connection.execute(
            update.values(spawn_count=templates.c.spawn_count + count, last_spawned_at=time)
        )


def spawns_since(connection: sa.Connection, time: int) -> dict[str, tuple[int, int]]:
    """By template that has had one since then: how many in all, and when the last was."""
    c = templates.c
    select = sa.select(c.id, c.spawn_count, c.last_spawned_at).where(c.last_spawned_at > time)
    return {each: (count, last) for each, count, last in connection.execute(select)}


def put_build(
    connection: sa.Connection, template: Template, record: BuildRecord, taken: Mapping[str, Tag]
) -> None:
    put(connection, template)
    changes.note(connection, "templates", template.id)
    build_rows.put(connection, record)
    _set_tags(connection, template.id, taken)
    if kind := _BUILD_EVENTS.get(record.status):
        data = {"templateID": template.id, "name": template.name, "tags": record.tags}
        events.add(connection, kind, template.team_id, record.id, data)


def _note(connection: sa.Connection, kind: EventType, template: Template, **data: object) -> None:
    changes.note(connection, "templates", template.id)
    events.add(connection, kind, template.team_id, template.id, {"name": template.name, **data})


def publish(connection: sa.Connection, template: Template) -> None:
    put(connection, template)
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


def retire(connection: sa.Connection, template_id: str, build_ids: Collection[str]) -> None:
    changes.note(connection, "templates", template_id)
    for build_id in build_ids:
        connection.execute(build_logs.delete().where(build_logs.c.build_id == build_id))
        update = builds.update().where(builds.c.id == build_id)
        connection.execute(
            update,
            {"status": BuildStatus.RETIRED, "saved": None, "failure": None, "updated_at": now()},
        )


def delete(connection: sa.Connection, template: Template) -> None:
    connection.execute(tags.delete().where(tags.c.template_id == template.id))
    retire(connection, template.id, list(template.builds))
    connection.execute(templates.update().where(templates.c.id == template.id), {"live_name": None})
    _note(connection, EventType.TEMPLATE_DELETED, template)


def purge(connection: sa.Connection, in_use: Collection[str], before: int) -> None:
    """Removes what was retired or deleted by then, once nothing names it."""
    unnamed = (~sa.exists().where(x.c.build_id == builds.c.id) for x in (sandboxes, snapshots))
    retired = (
        builds.c.status == BuildStatus.RETIRED,
        sa.func.coalesce(builds.c.updated_at, 0) <= before,
    )
    for build_id in connection.scalars(sa.select(builds.c.id).where(*retired, *unnamed)).all():
        if build_id not in in_use:
            connection.execute(builds.delete().where(builds.c.id == build_id))
    unbuilt = templates.c.id.not_in(sa.select(builds.c.template_id))
    connection.execute(templates.delete().where(templates.c.live_name.is_(None), unbuilt))
