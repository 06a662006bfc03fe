"""`sandlot prune`, and the other commands that act for every team."""

import functools
from datetime import UTC, datetime

import pytest

from sandlot import Sandlot
from sandlot.cli import prune
from tests import harness
from tests.integration.cli_support import complaint, output, sandlot
from tests.operation.support import V1, ok
from tests.templates.building import build

EVERYTHING = "prune", "--paused", "--snapshots", "--history"


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def lab(server):
    ok(server.api.post(f"{V1}/teams", json={"name": "lab"}))
    return ok(server.api.post(f"{V1}/keys", json={"team": "lab"}))["key"]


def test_prune_deletes_only_what_is_named_and_old_enough(server, lab, monkeypatch, capsys):
    env = harness.clean_environment() | server.env
    clients = Sandlot(**server.options), Sandlot(**server.options | {"api_key": lab})

    def make(client):
        client.Sandbox.create().kill()
        sandbox = client.Sandbox.create()
        snapshot = sandbox.create_snapshot(mode="filesystem").snapshot_id
        ok(api.post(f"/sandboxes/{sandbox.sandbox_id}/pause", json={"memory": False}))
        return {sandbox.sandbox_id, snapshot}

    def left():
        sandboxes = {each.sandbox_id for x in clients for each in x.Sandbox.list()}
        return sandboxes | {
            each.snapshot_id for x in clients for each in x.Sandbox.list_snapshots()
        }

    api = server.client({"X-API-Key": lab})
    theirs, api = make(clients[1]), server.api
    running, ours = {clients[0].Sandbox.create().sandbox_id}, make(clients[0])
    between = datetime.now(UTC)
    young = make(clients[0])
    built = build(server, "head -c 3M /dev/urandom >/big")
    ok(server.api.delete(f"/templates/{built.name}"))

    planned = output(*EVERYTHING, "--older-than=0", "--all-teams", "--dry-run", env=env)
    assert all(each in planned for each in ours | theirs | young)
    assert "Would delete the history of 3 sandboxes\nWould delete 3" in planned
    assert output("prune", env=env).startswith("Deleted 3")
    assert "--older-than" in complaint(sandlot("prune", "--paused", env=env), 2)
    as_lab = env | {"SANDLOT_API_KEY": lab}
    assert "administrator" in complaint(sandlot(*EVERYTHING, "--older-than=0", env=as_lab))
    assert left() == running | ours | theirs | young

    for name, value in server.env.items():  # in this process, where the age can be exact
        monkeypatch.setenv(name, value)
    prune.prune(True, True, True, (datetime.now(UTC) - between).total_seconds())
    assert "Deleted the history of 2 sandboxes" in capsys.readouterr().out
    assert left() == running | theirs | young
    output("prune", "--paused", "--snapshots", "--older-than=0", "--all-teams", env=env)
    assert left() == running


def test_stop_kills_the_sandboxes_of_every_team(server, lab):
    for key in (server.key, lab):
        Sandlot(**server.options | {"api_key": key}).Sandbox.create()
    assert "removed: 2." in output("stop", "--kill-sandboxes", f"--data-dir={server.data_dir}")
    assert server.machines() == set()


def test_prune_spares_a_snapshot_that_has_just_taken_an_old_ones_name(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    client = Sandlot(**server.options)
    sandbox = client.Sandbox.create()
    for name in ("latest", "unused"):
        sandbox.create_snapshot(name, mode="filesystem")
    # After the first deletion, which is of the newer.
    monkeypatch.setattr(prune.stdio, "say", lambda _: replace())
    replace = functools.cache(lambda: sandbox.create_snapshot("latest", mode="filesystem"))
    prune.prune(snapshots=True, older_than=0)
    assert [*client.Sandbox.list_snapshots()] == [replace()]
