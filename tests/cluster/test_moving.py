"""Sandboxes that pass between nodes: through the blob store, in a drain, and in an evacuation."""

import time
from contextlib import ExitStack

import pytest

from tests.cluster.support import Cluster, at_once, cli, recall, remember
from tests.harness import eventually
from tests.operation.support import V1, ok, refused, team_on
from tests.pause import guest

pytestmark = pytest.mark.xdist_group("moving")
UNSAVABLE = "touch a; ln a b; exec 3<a; rm a; touch held; sleep 999"
COUNT = "n=0; until [ -e stop ]; do echo $((n += 1)); sleep 0.05; done; echo done"


@pytest.fixture(scope="module")
def cluster(seed, postgres, tmp_path_factory):
    settings = {"shelve_after": 0.5, "max_sandboxes": 4}
    with Cluster(tmp_path_factory.mktemp("moving"), postgres, **settings) as cluster:
        yield cluster


@pytest.fixture
def create(cluster):
    """On that node, with its requests arriving at node a."""
    with ExitStack() as stack:

        def create(node, **options):
            return stack.enter_context(cluster.client("a", on=node).Sandbox.create(**options))

        yield create


def log_of(node, sandbox):
    return node.api.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").text


def test_a_hibernated_sandbox_resumes_on_another_node_with_its_memory(cluster, a, b, create):
    word = remember(sandbox := create("b"))
    sandbox.pause(hibernate=True)
    cluster.await_node(sandbox, "")
    eventually(lambda: not b.machines())
    clients = (cluster.client(name, on="a").Sandbox for name in "abab")
    at_once(*(lambda each=each: each.connect(sandbox.sandbox_id) for each in clients))
    assert (a.machines(), b.machines()) == ({sandbox.sandbox_id}, set())
    assert recall(sandbox) == word
    assert log_of(b, sandbox).count("resumed from hibernation") == 1


def test_one_on_no_node_is_read_woken_killed_or_expires(cluster, a, b, create):
    killed, expiring, woken = (
        create("a"),
        create("a"),
        create("b", lifecycle={"on_timeout": "pause", "auto_resume": True}),
    )
    woken.files.write("kept", "precious")
    for each in (killed, expiring):
        each.pause(mode="filesystem")
    woken.pause(hibernate=True)
    for each in (killed, expiring, woken):
        cluster.await_node(each, "")
    retention = f"/sandboxes/{expiring.sandbox_id}/paused-retention"
    ok(b.api.put(retention, json={"pausedRetentionSeconds": 5}))
    assert ok(b.api.get(f"/sandboxes/{killed.sandbox_id}"))["state"] == "paused"
    assert killed.kill()
    assert b.api.get(f"/sandboxes/{killed.sandbox_id}").status_code == 404
    assert woken.files.read("kept") == "precious"
    eventually(lambda: a.api.get(f"{V1}/history/{expiring.sandbox_id}").is_success, 60)
    refused(b.api.get(f"/sandboxes/{expiring.sandbox_id}"), 404, "retention")


def test_new_sandboxes_skip_a_node_that_is_full_or_draining(cluster, a, create):
    for _ in range(4):
        create("a")
    spilled = create(None)
    assert cluster.node_of(spilled.sandbox_id, a) == "b"
    spilled.kill()
    with cluster.cordoned("b"):
        refused(a.api.post("/v2/sandboxes", json={"templateID": "base"}), 429, "maximum number")


def test_a_drain_moves_a_running_command_and_a_shared_volume(cluster, a, b, create):
    volume = cluster.client("a").Volume.create("shared", size_mb=16)
    first, second = (create("b", volume_mounts={"/v": "shared"}, timeout=900) for _ in range(2))
    (paused := create("b")).pause()
    end_at, word = first.get_info().end_at, remember(second)
    first.files.write("/v/before", "1")
    counting = first.commands.run(COUNT, background=True, timeout=0)
    with cluster.cordoned("b"):
        waited = cli(a, "cluster", "wait", "b", "--timeout=100")
        assert waited.returncode == 0, waited.stderr
        rows = [line.split()[:2] for line in cli(b, "cluster", "nodes").stdout.splitlines()]
        assert rows == [["NODE", "STATE"], ["a", "ready"], ["b", "draining"]]
        eventually(lambda: {*a.running()} == {first.sandbox_id, second.sandbox_id}, 60)
        eventually(lambda: not b.machines())
        assert cluster.client("b").Sandbox.create().kill()
    first.commands.run("touch stop; echo 2 > /v/after")
    *numbers, last = counting.wait().stdout.split()
    assert ([*map(int, numbers)], last) == ([*range(1, len(numbers) + 1)], "done")
    assert recall(second) == word
    assert second.commands.run("cat /v/before /v/after").stdout == "12\n"
    assert volume.read_file("after") == "2\n"
    assert 0 <= (first.get_info().end_at - end_at).total_seconds() < 100
    assert paused.get_info().state == "paused"


def test_a_move_that_waits_for_room_is_no_pause_that_could_expire(cluster, a, b, create):
    word = remember(sandbox := create("b"))
    retention = f"/sandboxes/{sandbox.sandbox_id}/paused-retention"
    ok(a.api.put(retention, json={"pausedRetentionSeconds": 1}))
    guest.hold(sandbox, 128)  # so that it takes longer than that
    others = [create("a") for _ in range(4)]
    eventually(lambda: cluster.listed(b)["a"]["running"] == 4)  # or b would set it on its way
    with cluster.cordoned("b"):
        eventually(lambda: "no other has room" in log_of(a, sandbox))
        for each in others:
            each.kill()
        eventually(lambda: a.running() == [sandbox.sandbox_id], 60)
    assert recall(sandbox) == word


def test_a_sandbox_keeps_its_place_in_its_teams_limit_while_it_moves(cluster, a):
    body = {"templateID": "base"}
    with team_on(a, "moving", sandboxes=1) as team:
        on_b = {"Sandlot-Team": team.name, "Sandlot-Node": "b"}
        moved = ok(a.api.post("/v2/sandboxes", json=body, headers=on_b))["sandboxID"]
        states = set()

        def has_moved():
            (listed,) = ok(team.api.get("/v2/sandboxes"))
            states.add(listed["state"])
            refused(team.api.post("/v2/sandboxes", json=body), 429, "1 of its 1 running")
            return (listed["state"], listed["clientID"]) == ("running", "a")

        cluster.kubernetes.nodes["b"].cordoned = True
        try:
            eventually(has_moved, 60)
        finally:
            cluster.kubernetes.nodes["b"].cordoned = False
            ok(team.api.delete(f"/sandboxes/{moved}"))
            cluster.settle()
    assert states == {"running", "paused"}


def test_one_that_cannot_hibernate_runs_on_through_a_drain_that_is_called_off(cluster, a, create):
    word = remember(sandbox := create("b"))
    sandbox.commands.run(UNSAVABLE, background=True, timeout=0).disconnect()
    eventually(lambda: sandbox.files.exists("held"))
    with cluster.cordoned("b"):
        eventually(lambda: "cannot go to the cluster's blob store" in log_of(a, sandbox), 60)
        waited = cli(a, "cluster", "wait", "b", "--timeout=0")
        assert (waited.returncode, "b (draining) has 1" in waited.stderr) == (1, True)
    eventually(lambda: a.running() == [sandbox.sandbox_id], 60)
    assert (cluster.node_of(sandbox.sandbox_id, a), recall(sandbox)) == ("b", word)


def test_a_nodes_restart_ends_no_forwarded_command_and_nothing_that_fell_due(cluster, b, create):
    counting = (sandbox := create("b")).commands.run(COUNT, background=True, timeout=0)
    (due := create("b")).set_timeout(2)
    ends = time.monotonic() + 2
    assert b.stop() == 0
    time.sleep(max(0, ends - time.monotonic()))
    at_once(b.start, lambda: sandbox.files.write("stop", ""))
    due.set_timeout(300)  # which nobody could do meanwhile
    *numbers, last = counting.wait().stdout.split()
    assert ([*map(int, numbers)], last) == ([*range(1, len(numbers) + 1)], "done")
    cluster.settle()


def test_an_evacuation_empties_the_nodes_and_loses_nothing(cluster, a, b, create):
    word = remember(sandbox := create("a"))
    (stubborn := create("b")).commands.run(UNSAVABLE, background=True, timeout=0).disconnect()
    eventually(lambda: stubborn.files.exists("held"))
    eventually(lambda: cluster.listed(a)["b"]["sandboxes"])
    cluster.kubernetes.nodes["b"].ready = False
    eventually(lambda: not cluster.listed(a)["b"]["ready"])
    done = cli(a, "cluster", "evacuate", "--timeout=0")
    assert (done.returncode, "are not ready: b" in done.stderr) == (1, True)
    cluster.kubernetes.nodes["b"].ready = True
    done = cli(a, "cluster", "evacuate")
    assert done.returncode == 0, done.stderr
    assert a.api.post("/v2/sandboxes", json={"templateID": "base"}).status_code in (429, 503)
    assert at_once(a.stop, b.stop) == [0, 0]
    for node in (a, b):
        assert not any((node.data_dir / x).exists() for x in ("state", "layers", "api-key"))
    at_once(a.start, b.start)
    cluster.settle()
    assert recall(sandbox.connect()) == word
    assert stubborn.connect().files.exists("held")
