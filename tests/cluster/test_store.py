"""The store on both databases, and what only PostgreSQL has to bear."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sandlot._local import SetupError
from sandlot.server.errors import Unavailable
from sandlot.server.model import NO_NODE, LogEntry, Rest, SandboxQuery, Spent, State
from sandlot.server.records import EventFilter, EventType
from sandlot.server.sandboxes import states
from sandlot.server.store import Store, changes, events, history, logs, sandboxes, schema, teams
from sandlot.server.store.postgres import SharedStore
from sandlot.server.templates.catalogue import Templates
from sandlot.server.tenancy import Team
from tests.cluster.relay import Relay
from tests.cluster.services import Postgres
from tests.cluster.support import at_once
from tests.harness import eventually
from tests.unit.test_store import (  # noqa: F401 (they run here too, with this file's `store`)
    BUILD,
    RECORD,
    test_a_log_keeps_its_newest_entries,
    test_a_record_comes_back_whole,
    test_a_transition_from_a_stale_state_or_generation_changes_nothing,
    test_an_ended_sandbox_keeps_only_its_reason_and_only_for_a_time,
)

pytestmark = pytest.mark.xdist_group("storage")
ALL = EventFilter(None)
LIVE = SandboxQuery("team", frozenset({State.RUNNING}), {})


def filled(store):
    store.run_now(teams.put, Team("team", 0))
    Templates(store).add_at_start(BUILD)
    store.run_now(states.begin, RECORD)
    return closing(store)


def another(name, **fields):
    return replace(RECORD, id=name, idempotency_key=None, **fields)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path, postgres):
    is_local = request.param == "sqlite"
    opened = Store(tmp_path / "db") if is_local else SharedStore(postgres.new_database(), "node")
    with filled(opened) as store:
        yield store


@pytest.fixture
def stores(postgres):
    """Of three nodes, which start at once on an empty database."""
    url = postgres.new_database()
    with ExitStack() as stack:
        opened = at_once(*(partial(SharedStore, url, name) for name in "abc"))
        stack.enter_context(filled(opened[0]))
        yield [opened[0], *(stack.enter_context(closing(each)) for each in opened[1:])]


@pytest.fixture
def relayed(postgres):
    with Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        with filled(SharedStore(url, "node")) as store:
            yield relay, store


def test_the_migrations_build_the_declared_schema(store):
    found = store.run_now(
        lambda c: compare_metadata(MigrationContext.configure(c), schema.metadata)
    )
    # These stand for B-trees, which in PostgreSQL could not hold a long metadata key or value.
    own = [f"{x}_metadata_by_{y}" for x in ("history", "sandbox") for y in ("sandbox", "value")]
    assert sorted(each[1].name for each in found) == (own if store.shared else [])


def test_a_huge_metadata_key_is_kept_searched_and_put_on_record(store):
    record = another("huge", metadata={os.urandom(30 << 10).hex(): "é'%\\"})
    store.run_now(states.begin, record)
    assert store.run_now(sandboxes.search, replace(LIVE, metadata=record.metadata)) == [record]
    store.run_now(states.finish, record, states.KILLED, Spent())
    assert store.run_now(history.get, "team", "huge").metadata == record.metadata


def test_a_nul_in_a_guests_words_stops_neither_its_log_nor_its_end(store):
    store.run_now(logs.append, {RECORD.id: [LogEntry(1, "info", "before\0after")]})
    (entry,) = store.run_now(logs.read, RECORD.id)
    assert (entry.message[:6], entry.message[-5:]) == ("before", "after")
    ending = store.run_now(states.decide_end, RECORD, "it said \0")
    store.run_now(states.finish, ending, "it said \0", Spent())
    assert store.run_now(history.get, "team", RECORD.id).reason.startswith("it said ")
    assert store.run_now(events.before, ALL, None, 1)[0].data["endReason"] == ending.end_reason


@pytest.mark.parametrize("ascending", [False, True])
def test_pages_hold_each_sandbox_once_and_in_order(store, ascending):
    made = [RECORD, *(another(f"s{n}", started_at=(1 << 50) + n % 3) for n in range(11))]
    for record in made[1:]:
        store.run_now(states.begin, record)
    query, seen = replace(LIVE, ascending=ascending, limit=5), []
    while page := store.run_now(sandboxes.search, query):
        seen += page
        query = replace(query, after=(page[-1].started_at, page[-1].id))
    assert seen == sorted(made, key=lambda x: (x.started_at, x.id), reverse=not ascending)


def test_a_failed_transaction_leaves_no_event(store):
    def fail(connection):
        states.set_end(connection, RECORD, 99)
        raise KeyError

    newest = store.run_now(events.newest)
    with pytest.raises(KeyError):
        store.run_now(fail)
    assert store.run_now(sandboxes.get, RECORD.id) == RECORD
    assert store.run_now(events.newest) == newest


def test_a_follower_misses_no_event_of_concurrent_writers(stores):
    first = stores[0].run_now(events.newest)
    seen = []

    def write(store):
        for n in range(60):
            store.run_now(events.add, EventType.SANDBOX_UPDATED, "team", store.node, {"n": n})

    def follow():
        cursor = seen[-1].id if seen else first
        seen.extend(asyncio.run(stores[0].read(events.after, ALL, cursor, 7))[0])
        return len(seen) == 180

    at_once(*(partial(write, each) for each in stores), lambda: eventually(follow, 60))
    assert [each.id for each in seen] == [*range(first + 1, first + 181)]
    for name in "abc":
        assert [each.data["n"] for each in seen if each.subject == name] == [*range(60)]


def test_one_node_alone_takes_a_sandbox(stores):
    paused = stores[0].run_now(states.pause, RECORD, Rest.HIBERNATED)
    stores[0].run_now(states.release, stores[0].run_now(states.set_archive, paused, "digest"))
    assert stores[1].run_now(sandboxes.owner, RECORD.id) == NO_NODE
    taken = at_once(*(partial(x.run_now, states.take, RECORD.id, x.node) for x in stores))
    assert [x.node for x in taken if x] == [stores[2].run_now(sandboxes.owner, RECORD.id)]


async def test_a_node_that_missed_deleted_changes_loads_everything(stores):
    writer, reader, told = *stores[:2], []
    await reader.catch_up()
    reader.follow("keys", lambda *_: None, lambda _, subjects: told.append(subjects))
    await writer.run(changes.note, "keys", "one")
    await reader.catch_up()
    for kind in ("keys", "teams"):
        await writer.run(changes.note, kind, "two")
    await writer.run(changes.delete_older, 1 << 62)
    await reader.catch_up()
    assert told == [{"one"}, None]


@pytest.mark.parametrize("delivered", [False, True])
def test_a_connection_that_breaks_at_its_commit_makes_the_change_once(relayed, delivered):
    relay, store = relayed
    announced = []
    store.on_events = announced.extend
    relay.break_at(b"COMMIT", delivered)
    store.run_now(states.begin, another("new"))
    assert not relay.is_armed
    assert store.run_now(sandboxes.get, "new") == another("new")
    assert len(store.run_now(events.before, EventFilter(None, subject="new"), None, 9)) == 1
    assert [each.subject for each in announced] == ["new"]


def test_a_commit_that_a_crash_lost_is_not_taken_for_anothers(tmp_path):
    """After a crash, PostgreSQL gives the ids of transactions that it never logged to new ones."""
    with Postgres(tmp_path / "own") as postgres, Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        with filled(SharedStore(url, "node")) as store, ThreadPoolExecutor() as threads:
            relay.break_at(b"COMMIT", delivered=False, for_good=True)
            in_doubt = threads.submit(store.run_now, states.set_end, RECORD, 99)
            eventually(lambda: not relay.is_armed)
            postgres.stop(signal.SIGQUIT)
            with postgres.start().connect() as connection:
                for _ in range(20):
                    connection.execute("SELECT pg_current_xact_id()")
            relay.mend()
            in_doubt.result()
            assert store.run_now(sandboxes.get, RECORD.id).end_at == 99


def test_a_database_that_is_away_is_unavailable_until_it_returns(relayed):
    relay, store = relayed
    relay.cut()
    with pytest.raises(Unavailable):
        store.run_now(sandboxes.get, RECORD.id)
    relay.mend()

    def answers():
        try:
            return store.run_now(sandboxes.get, RECORD.id)
        except Unavailable:
            return None

    assert eventually(answers) == RECORD


def test_a_database_from_a_newer_release_is_refused(postgres):
    SharedStore(url := postgres.new_database(), "node").close()
    with postgres.connect(url.rpartition("/")[2]) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer Sandlot"):
        SharedStore(url, "node")


def test_a_wrong_url_is_named_without_its_password(postgres):
    for url in ("hunter2", postgres.url("missing").replace("sandlot@", "sandlot:hunter2@")):
        with pytest.raises(SetupError) as caught:
            SharedStore(url, "node")
        assert "database_url" in (said := f"{caught.value} {caught.value.hint}")
        assert "hunter2" not in said
