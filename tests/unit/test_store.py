import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from sandlot._local import SetupError
from sandlot.server.errors import WrongState
from sandlot.server.model import (
    Alias,
    Build,
    Lifecycle,
    LogEntry,
    Mount,
    SandboxRecord,
    Size,
    Spent,
    State,
    System,
)
from sandlot.server.sandboxes import states
from sandlot.server.store import Store, logs, sandboxes, schema, teams
from sandlot.server.templates.catalogue import Templates
from sandlot.server.tenancy import Team

BUILD = Build("build", "template", "name", ("layer",), {"A": "b"}, "user", None)
RECORD = SandboxRecord(
    id="sandbox",
    team_id="team",
    node="node",
    generation=1,
    state=State.RUNNING,
    system=System(BUILD, "agent", "trust", 64),
    size=Size(1, 64),
    started_at=1,
    end_at=2,
    timeout=1,
    env={"SECRET": "value"},
    metadata={"key": "value"},
    allow_internet=False,
    idempotency_key="once",
    request_digest="digest",
    lifecycle=Lifecycle(auto_pause=True, retention=60),
    mounts=(Mount("volume", "/data", read_only=True),),
    alias=Alias("id", "name"),
)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "db")) as store:
        store.run_now(teams.put, Team("team", 0))
        Templates(store).add_at_start(BUILD)
        store.run_now(states.begin, RECORD)
        yield store


def test_the_migrations_build_the_declared_schema(store):
    assert (
        store.run_now(lambda c: compare_metadata(MigrationContext.configure(c), schema.metadata))
        == []
    )


def test_a_current_database_is_opened_without_alembic(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "alembic", None)
    Store(tmp_path / "db").close()


def test_a_record_comes_back_whole(store):
    assert store.run_now(sandboxes.unended, "node") == [RECORD]


def test_a_transition_from_a_stale_state_or_generation_changes_nothing(store):
    with pytest.raises(WrongState):
        store.run_now(states.decide_end, replace(RECORD, generation=2), "why")
    ending = store.run_now(states.decide_end, RECORD, "why")
    with pytest.raises(WrongState):
        store.run_now(states.set_end, RECORD, 99)
    assert store.run_now(sandboxes.get, RECORD.id) == replace(ending, idempotency_key=None)


def test_an_ended_sandbox_keeps_only_its_reason_and_only_for_a_time(store):
    store.run_now(states.finish, RECORD, "why", Spent())
    ended = store.run_now(sandboxes.get, RECORD.id)
    assert (ended.end_reason, ended.env, ended.metadata) == ("why", {}, {})
    store.run_now(sandboxes.delete_ended, ended.end_at)
    assert store.run_now(sandboxes.get, RECORD.id) == ended
    store.run_now(sandboxes.delete_ended, ended.end_at + 1)
    assert store.run_now(sandboxes.get, RECORD.id) is None


def test_a_log_keeps_its_newest_entries(store):
    entries = [LogEntry(n, "info", "") for n in range(logs.MAX_ENTRIES + 10)]
    for batch in (entries[:900], entries[900:]):
        store.run_now(logs.append, {RECORD.id: batch, "gone": batch})
    assert store.run_now(logs.read, RECORD.id) == entries[10:]


def test_a_template_from_before_there_were_tags_still_resolves(tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/db").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "sandlot.server.store:migrations")
        command.upgrade(config, "0004")
        connection.exec_driver_sql("INSERT INTO templates VALUES ('template', 'name', 1)")
        row = ("build", "template", '["layer"]', '{"A": "b"}', "user", None, 1)
        connection.exec_driver_sql("INSERT INTO builds VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    with closing(Store(tmp_path / "db")) as store:
        assert Templates(store).resolve("team", "name") == BUILD


def test_a_database_from_a_newer_release_is_refused_untouched(tmp_path):
    Store(tmp_path / "db").close()
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer Sandlot"):
        Store(tmp_path / "db")


def test_a_file_that_is_not_a_database_is_named(tmp_path):
    (tmp_path / "db").write_text("not a database" * 100)
    with pytest.raises(SetupError, match=r"cannot open .*db: file is not a database"):
        Store(tmp_path / "db")
