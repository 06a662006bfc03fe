"""Templates, their builds and their tags. Each change is stored before it is seen."""

import secrets
import string
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace

from sandlot.server.errors import (
    InvalidArgument,
    LimitReached,
    NotFound,
    PermissionDenied,
    WrongState,
)
from sandlot.server.model import (
    SECOND,
    Build,
    BuildRecord,
    BuildStatus,
    Shape,
    Tag,
    Template,
    now,
)
from sandlot.server.store import Store
from sandlot.server.store import templates as rows
from sandlot.server.templates import names
from sandlot.server.templates.names import BASE, DEFAULT_TAG

MAX_TEMPLATES = 10_000  # of a team
MAX_TAGS = 1000  # of a template
MAX_UNFINISHED = 2000  # builds of a team
_FAILURES_KEPT = _IN_USE_ELSEWHERE = 3600 * SECOND


def _missing(reference: str, why: str = "") -> NotFound:
    # Harbor knows a missing template by these words.
    return NotFound(f"template {reference[:300]!r} does not exist{why}")


class Templates:
    """The methods that change something must not be cancelled."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_id = {each.id: each for each in store.run_now(rows.load)}
        self._by_name = {(each.team_id, each.name): each for each in self._by_id.values()}
        self._held: Counter[str] = Counter()
        self._spawned: Counter[str] = Counter()  # since they were last stored
        self._changing = store.lock("templates")
        store.follow("templates", rows.load, self._reload)

    def _reload(self, found: list[Template], ids: set[str] | None) -> None:
        fresh = {each.id: each for each in found}
        for template_id in (self._by_id.keys() if ids is None else ids) - fresh.keys():
            if gone := self._by_id.pop(template_id, None):
                del self._by_name[gone.team_id, gone.name]
        for new in found:
            new.spawn_count += self._spawned[new.id]
            template = self._by_id.setdefault(new.id, new)  # whoever holds it sees the change
            for each in fields(Template):
                setattr(template, each.name, getattr(new, each.name))
            self._by_name[template.team_id, template.name] = template

    @property
    def has_base(self) -> bool:
        return bool((base := self._by_name.get((None, BASE))) and base.tags)

    def all(self) -> Collection[Template]:
        return self._by_id.values()

    def listed(self, team_id: str) -> list[Template]:
        """The team's and the server's own, newest first."""
        return [x for x in reversed(self._by_id.values()) if x.team_id in (team_id, None)]

    def is_taken(self, team_id: str, name: str) -> bool:
        """A snapshot may stand in for the interpreter's, which E2B's clients ask for by name."""
        found = self.find(team_id, name)
        return found is not None and found.id != names.INTERPRETER

    def find(self, team_id: str | None, reference: str) -> Template | None:
        """Whatever its tag. A team's own comes before the server's of that name."""
        if not (name := names.parse(reference)):
            return None
        if f"{name.team_id}/{name.name}" == names.E2B_BASE:
            return self._by_name.get((None, BASE))
        found = self._by_name.get((name.team_id or team_id, name.name))
        if not (found or name.team_id):
            found = self._by_name.get((None, name.name)) or self._by_id.get(name.name)
        return found if found and (found.public or found.team_id in (team_id, None)) else None

    def get(self, team_id: str | None, reference: str) -> Template:
        if template := self.find(team_id, reference):
            return template
        raise _missing(reference, "; `sandlot template list` shows those that do")

    def own(self, team_id: str, reference: str) -> Template:
        template = self.get(team_id, reference)
        if template.team_id != team_id:
            whose = "another team" if template.team_id else "the server"
            raise PermissionDenied(f"template {template.full_name} belongs to {whose}")
        return template

    def usable(self, team_id: str | None, reference: str) -> Template | None:
        """As `find`, but a team's own hides the server's only once it has been built."""
        found = self.find(team_id, reference)
        return found if found is None or found.tags else self.find(None, reference) or found

    def resolve(self, team_id: str | None, reference: str) -> Build:
        template = self.usable(team_id, reference) or self.get(team_id, reference)
        name = names.parse(reference)
        wanted = (name and name.tag) or DEFAULT_TAG
        if template.team_id is None and wanted == "latest":
            wanted = DEFAULT_TAG
        tag = template.tags.get(wanted)
        record = template.builds.get(tag.build_id if tag else wanted)
        if record and record.status is BuildStatus.READY:
            return record.build
        builds = [record] if record else [x for x in template.builds.values() if wanted in x.tags]
        if any(not each.finished for each in builds):
            raise _missing(reference, " yet: it is being built")
        if builds and builds[-1].failure:
            raise _missing(reference, ": its build failed")
        raise _missing(reference, f"; its tags are: {', '.join([*template.tags][:20]) or 'none'}")

    @contextmanager
    def holding(self, build: Build) -> Iterator[None]:
        """Keeps it from being deleted. Nothing may be awaited between `resolve` and this."""
        self._held[build.id] += 1
        try:
            yield
        finally:
            self._held -= Counter([build.id])

    def note_spawn(self, build: Build) -> None:
        if template := self._by_id.get(build.template_id):  # another node may have deleted it
            template.spawn_count += 1
            template.last_spawned_at = now()
            self._spawned[template.id] += 1

    def is_held(self, build: Build) -> bool:
        return build.id in self._held

    def add_at_start(self, build: Build) -> None:
        """One of the server's own."""
        time = now()
        template = self._by_id.get(build.template_id) or Template(
            build.template_id, None, build.template_name, time
        )
        record, tags = BuildRecord(build, BuildStatus.READY, time, time), Tag(build.id, time)
        self._store.run_now(rows.put_build, template, record, {DEFAULT_TAG: tags})
        self._show(template, record, {DEFAULT_TAG: tags})

    def _show(self, template: Template, record: BuildRecord, taken: Mapping[str, Tag]) -> None:
        self._by_id[template.id] = self._by_name[template.team_id, template.name] = template
        template.builds[record.id] = record
        template.tags |= taken

    async def request(
        self, team_id: str | None, name: str, tags: Sequence[str], shape: Shape, key: str | None
    ) -> BuildRecord:
        """A build that waits to be started. The template is made if there is none."""
        async with self._changing:
            template = self._by_name.get((team_id, name))
            for record in template.builds.values() if template and key else ():
                if record.idempotency_key == key:
                    return record
            self._require_room(team_id, template, tags)
            time = now()
            template = template or Template(_new_id() if team_id else name, team_id, name, time)
            build = Build(str(uuid.uuid4()), template.id, name, (), {}, "user", None, shape)
            record = BuildRecord(build, BuildStatus.WAITING, time, time, tuple(tags), None, key)
            await self._store.run(rows.put_build, template, record, {})
            self._show(template, record, {})
            return record

    def _require_room(
        self, team_id: str | None, template: Template | None, tags: Sequence[str]
    ) -> None:
        owned = [each for each in self._by_id.values() if each.team_id == team_id]
        if not template and len(owned) >= MAX_TEMPLATES:
            raise LimitReached(f"there are {MAX_TEMPLATES:,} templates already; delete some")
        if sum(not x.finished for each in owned for x in each.builds.values()) >= MAX_UNFINISHED:
            raise LimitReached(f"{MAX_UNFINISHED:,} builds are waiting or running already")
        _check_tag_count(template, tags)

    async def update(self, record: BuildRecord) -> bool:
        """A ready build takes its tags, except from one that was asked for after it.

        False if that is too late, since another node has started or ended it.
        """
        async with self._changing:
            template = self._by_id.get(record.build.template_id)
            if not template or record.id not in template.builds:
                raise _missing(record.build.template_name, ": it was deleted")
            before = template.builds[record.id]
            if before.finished or (before.status is record.status and before.node != record.node):
                return False
            record, taken = replace(record, updated_at=now()), {}
            for name in record.tags if record.status is BuildStatus.READY else ():
                tag = template.tags.get(name)
                if not tag or template.builds[tag.build_id].created_at <= record.created_at:
                    taken[name] = Tag(record.id, record.updated_at)
            commit = self._store.run_durably if taken else self._store.run
            await commit(rows.put_build, template, record, taken)
            self._show(template, record, taken)
            return True

    async def assign_tags(self, team_id: str, target: str, tags: Sequence[str]) -> Build:
        async with self._changing:
            template, build = self.own(team_id, target), self.resolve(team_id, target)
            _check_tag_count(template, tags)
            taken = dict.fromkeys(tags, Tag(build.id, now()))
            await self._store.run_durably(rows.retag, template, taken)
            template.tags |= taken
            return build

    async def remove_tags(self, team_id: str, reference: str, tags: Sequence[str]) -> None:
        if DEFAULT_TAG in tags:
            raise InvalidArgument(f"the tag {DEFAULT_TAG} cannot be removed, only moved")
        async with self._changing:
            template = self.own(team_id, reference)
            await self._store.run_durably(rows.retag, template, dict.fromkeys(tags))
            for tag in tags:
                template.tags.pop(tag, None)

    async def publish(self, team_id: str, reference: str, public: bool) -> Template:
        async with self._changing:
            template = self.own(team_id, reference)
            await self._store.run_durably(rows.publish, replace(template, public=public))
            template.public = public
            return template

    async def delete(self, template: Template) -> None:
        async with self._changing:
            if template.id not in self._by_id:
                raise _missing(template.name)
            if self._held.keys() & template.builds.keys():
                raise WrongState(f"template {template.name} is being used just now; try again")
            # It goes at once, so that nothing can begin to use it meanwhile.
            del self._by_id[template.id], self._by_name[template.team_id, template.name]
            try:
                await self._store.run_durably(rows.delete, template)
            except BaseException:
                self._by_id[template.id] = self._by_name[template.team_id, template.name] = template
                raise

    async def tidy(self, kept: int, in_use: Collection[str]) -> None:
        """Of each template's builds that have no tag, keeps the newest ready and failed ones."""

        def surplus() -> list[tuple[Template, set[str]]]:
            large = (each for each in self._by_id.values() if len(each.builds) > kept)
            found = ((x, {y.id for y in _surplus(x, kept)} - self._held.keys()) for x in large)
            return [each for each in found if each[1]]

        if surplus():
            async with self._changing:
                for template, gone in surplus():
                    gone -= self._held.keys()
                    before = template.builds
                    template.builds = {key: x for key, x in before.items() if key not in gone}
                    try:
                        await self._store.run_durably(rows.retire, template.id, gone)
                    except BaseException:
                        template.builds = before
                        raise
        spawned, self._spawned = self._spawned, Counter()
        live = (self._by_id[each] for each in spawned if each in self._by_id)
        await self._store.run(
            rows.add_spawns, {x.id: (spawned[x.id], x.last_spawned_at) for x in live}
        )
        if self._store.shared:
            await self._learn_spawns()
        # Another node may be starting a sandbox from one that has just gone.
        await self._store.run(rows.purge, in_use, now() - (_IN_USE_ELSEWHERE * self._store.shared))

    async def _learn_spawns(self) -> None:
        """Too frequent to be announced as changes, for which every node would load the template."""
        found = await self._store.run(rows.spawns_since, now() - _IN_USE_ELSEWHERE)
        for template_id, (count, last) in found.items():
            if template := self._by_id.get(template_id):
                template.spawn_count = count + self._spawned[template_id]
                template.last_spawned_at = max(last, template.last_spawned_at or 0)


def _surplus(template: Template, kept: int) -> list[BuildRecord]:
    """The very last stays, as do recent failures: their callers are yet to hear how they went."""
    tagged = {tag.build_id for tag in template.tags.values()}
    *older, _ = template.builds.values()
    surplus = []
    for status in (BuildStatus.READY, BuildStatus.ERROR):
        surplus += [x for x in reversed(older) if x.status is status and x.id not in tagged][kept:]
    recent = now() - _FAILURES_KEPT
    return [each for each in surplus if not (each.failure and each.updated_at > recent)]


def _check_tag_count(template: Template | None, tags: Sequence[str]) -> None:
    if len({*tags, *(template.tags if template else ())}) > MAX_TAGS:
        raise InvalidArgument(f"a template can have at most {MAX_TAGS:,} tags")


def _new_id() -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(20))
