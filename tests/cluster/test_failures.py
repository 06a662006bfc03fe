"""Node b reaches the database through a relay. Nodes are lost, and the database goes away."""

import signal
import time
from contextlib import ExitStack

import pytest

from tests.cluster.relay import Relay
from tests.cluster.services import Postgres
from tests.cluster.support import Cluster, recall, receiver, remember
from tests.harness import eventually
from tests.integration.raw import Envd
from tests.operation.support import V1, ok, refused, team_on

pytestmark = pytest.mark.xdist_group("failures")


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("database") / "own") as postgres:
        yield postgres


@pytest.fixture(scope="module")
def relay(database):
    with Relay(database.port) as relay:
        yield relay


@pytest.fixture(scope="module")
def cluster(seed, database, relay, tmp_path_factory):
    settings = {"names": ("a",), "lost_after": 8, "caller_allow": "127.0.0.1", "max_sandboxes": 3}
    with Cluster(tmp_path_factory.mktemp("failures"), database, **settings) as cluster:
        url = cluster.shared["database_url"].replace(f":{database.port}/", f":{relay.port}/")
        cluster.add("b", database_url=url)
        cluster.settle()
        yield cluster


@pytest.fixture
def create(cluster):
    with ExitStack() as stack:

        def create(node, through, **options):
            client = cluster.client(through, on=node)
            return stack.enter_context(client.Sandbox.create(**options))

        yield create


@pytest.mark.parametrize("by", ["connect", "traffic"])
def test_a_hibernated_sandbox_whose_node_is_full_resumes_on_another(cluster, a, create, by):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    word = remember(sandbox := create("b", "a", lifecycle=lifecycle))
    sandbox.pause(hibernate=True)
    assert cluster.node_of(sandbox.sandbox_id, a) == "b"
    for _ in range(3):
        create("b", "a")
    if by == "connect":
        cluster.client("a").Sandbox.connect(sandbox.sandbox_id)
    assert (recall(sandbox), cluster.node_of(sandbox.sandbox_id, a)) == (word, "a")


def test_a_lost_nodes_work_ends_with_the_reason_or_goes_on_elsewhere(cluster, a, b, create):
    running, resting = create("a", "b"), create("a", "b")
    word = remember(resting)
    resting.pause(hibernate=True)
    with receiver() as (url, posted):
        hook = ok(b.api.post(f"{V1}/webhooks", json={"url": url, "types": ["sandbox.ended"]}))
        create("b", "b").kill()
        eventually(lambda: posted and cluster.is_archived(resting), 60)
        a.crash()
        cluster.kubernetes.nodes["a"].ready = False
        eventually(lambda: "a" not in cluster.listed(b), 60)
        refused(b.api.get(f"/sandboxes/{running.sandbox_id}"), 404, "its node was lost: a")
        eventually(lambda: posted[-1]["subjectID"] == running.sandbox_id, 30)
        assert posted[-1]["data"]["endKind"] == "lost"
        ok(b.api.delete(f"{V1}/webhooks/{hook['webhookID']}"))
    assert recall(cluster.client("b").Sandbox.connect(resting.sandbox_id)) == word

    cluster.kubernetes.nodes["a"].ready = True
    a.start()
    eventually(lambda: not a.machines())
    cluster.settle()


def test_a_node_that_was_cut_off_never_serves_what_has_moved(cluster, relay, a, b, create):
    volume = cluster.client("a").Volume.create("data", size_mb=16)
    running, moved = create("b", "a", volume_mounts={"/v": "data"}), create("b", "a")
    running.commands.run("echo kept > /v/file; sync /v/file")
    moved.files.write("where", "before")
    stale, lost = Envd(b, moved.sandbox_id), Envd(b, running.sandbox_id)
    moved.pause(hibernate=True)
    eventually(lambda: cluster.is_archived(moved), 60)

    relay.cut()
    cluster.kubernetes.nodes["b"].ready = False
    try:
        eventually(lambda: "b" not in cluster.listed(a), 60)
        cluster.client("a").Sandbox.connect(moved.sandbox_id).files.write("where", "after")
        assert volume.read_file("file") == "kept\n"
        cluster.kubernetes.nodes["b"].ready = True  # which is not enough
        for envd in (stale, lost):
            refused(envd.get("where"), 503, "")
        assert b.api.post(f"/sandboxes/{moved.sandbox_id}/connect").status_code == 503
    finally:
        cluster.kubernetes.nodes["b"].ready = True
        relay.mend()

    def answer():
        reply = stale.get("where")
        return reply.status_code != 503 and reply.text

    assert eventually(answer) == "after"
    assert "its node was lost" in lost.get("where").text
    eventually(lambda: not b.machines())
    assert volume.read_file("file") == "kept\n"
    cluster.settle()


def test_room_that_was_claimed_as_the_database_went_is_given_back(cluster, relay, a, b):
    with team_on(a, "limited", sandboxes=1) as team:
        headers = {"Sandlot-Team": team.name, "Sandlot-Node": "b"}
        relay.break_at(b"INSERT INTO sandboxes", delivered=False, for_good=True)
        try:
            made = b.api.post("/v2/sandboxes", json={"templateID": "base"}, headers=headers)
            assert (made.status_code, team.usage()["sandboxes"]) == (503, 1)
        finally:
            relay.mend()
        eventually(lambda: team.usage()["sandboxes"] == 0)
    assert not b.machines()
    cluster.settle()


def test_an_outage_of_the_database_gives_503s_and_kills_nothing(cluster, database, a, b, create):
    far, due = create("b", "a"), create("a", "a")
    word = remember(far)
    due.set_timeout(4)
    database.stop(signal.SIGQUIT)  # a crash
    try:
        ends = time.monotonic() + 5  # longer than that timeout, and than a lease
        while time.monotonic() < ends:
            for node in (a, b):
                refused(node.api.get("/v2/sandboxes"), 503, "database")
                refused(node.api.delete(f"/sandboxes/{far.sandbox_id}"), 503, "database")
                ok(node.api.get("/health"))
            assert recall(far) == word
        assert due.commands.run("echo alive").stdout == "alive\n"
    finally:
        database.start()
    eventually(lambda: all(node.api.get("/v2/sandboxes").is_success for node in (a, b)))
    due.set_timeout(300)
    assert {*b.running()} == {far.sandbox_id, due.sandbox_id}
    cluster.settle()
    assert recall(far) == word
    assert create("b", "a").kill()
