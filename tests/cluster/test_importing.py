"""A single server's data becomes a cluster's, on S3. Node b starts with no layers."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from sandlot import Sandlot
from tests import harness
from tests.cluster.relay import Relay
from tests.cluster.support import (
    Cluster,
    cli,
    import_data,
    recall,
    receiver,
    remember,
    through,
)
from tests.harness import eventually
from tests.operation.support import V1, ok, refused
from tests.security.estate import new_team
from tests.templates import building

pytestmark = pytest.mark.xdist_group("storage")
SERVICE = {"startCmd": "echo $RANDOM$RANDOM > /dev/shm/started; sleep 999"}
SERVICE["readyCmd"] = "test -s /dev/shm/started"


@pytest.fixture(scope="module")
def old(seed, postgres, tmp_path_factory):
    """What a single server had when it stopped."""
    folder = tmp_path_factory.mktemp("single")
    settings = {"pool_size": 0, "caller_allow": "127.0.0.1"}
    with (
        receiver() as (url, posted),
        harness.running_server(folder / f"data-{os.urandom(4).hex()}", **settings) as server,
    ):
        it = SimpleNamespace(server=server, posted=posted, team=new_team(server))
        client = Sandlot(**it.team.options)
        building.build(it.team, "echo built > /built", name="service", **SERVICE)
        client.Secret.create("token", "value")
        client.Volume.create("data", size_mb=16).write_file("file", "in a volume")
        it.running = client.Sandbox.create(volume_mounts={"/v": "data"}, timeout=900)
        it.resting, it.ended = client.Sandbox.create("service"), client.Sandbox.create()
        it.started = it.resting.files.read("/dev/shm/started")
        it.words = remember(it.running), remember(it.resting)
        it.snapshot = it.resting.create_snapshot().snapshot_id
        it.resting.pause(hibernate=True)
        it.ended.kill()
        ok(it.team.api.post(f"{V1}/webhooks", json={"url": url, "types": ["secret"]}))
        it.events = it.team.events()
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        it.has_driver, it.no_cluster = "psycopg" in maps, cli(server, "cluster", "nodes")
        shared = {"database_url": postgres.new_database(), "blobs_url": folder}
        it.too_early = import_data(server.data_dir, folder / "secret.json", **shared)
        assert server.stop() == 0
        yield it
        server.start()  # the folder is still usable by itself
        assert len(ok(it.team.api.get("/v2/sandboxes"))) == 2
        for each in (it.running, it.resting):
            ok(it.team.api.delete(f"/sandboxes/{each.sandbox_id}"))


@pytest.fixture(scope="module")
def relay(s3):
    with Relay(urlsplit(s3.endpoint).port) as relay:
        yield relay


@pytest.fixture(scope="module")
def cluster(old, postgres, s3, relay, tmp_path_factory):
    settings = {"names": ("a",), "caller_allow": "127.0.0.1", "shelve_after": 0.5}
    folder = tmp_path_factory.mktemp("imported")
    with Cluster(folder, postgres, s3, old.server.data_dir, **settings) as cluster:
        cluster.add("b", has_base=False, s3_endpoint=f"http://127.0.0.1:{relay.port}")
        cluster.settle()
        yield cluster


@pytest.fixture
def team(old, b):
    return through(b, old.team)


def client_of(cluster, team, on):
    headers = {"Sandlot-Team": team.name, "Sandlot-Node": on}
    return Sandlot(**cluster.nodes["b"].options, api_headers=headers)


def test_its_keys_secrets_history_and_webhooks_work(old, b, team):
    assert b.key == old.server.key
    assert team.events()[: len(old.events)] == old.events
    assert ok(team.api.get(f"{V1}/history/{old.ended.sandbox_id}"))["endKind"] == "killed"
    ok(team.api.post("/secrets/token", json={"value": "new"}))
    assert eventually(lambda: old.posted)[0]["id"] > old.events[-1]["id"]


def test_its_sandboxes_resume_with_their_memory_and_volume(cluster, old, team):
    client = client_of(cluster, team, "a")
    with ExitStack() as stack:
        ids = old.running.sandbox_id, old.resting.sandbox_id
        both = [stack.enter_context(client.Sandbox.connect(each)) for each in ids]
        assert tuple(map(recall, both)) == old.words
        assert both[0].files.read("/v/file") == "in a volume"


def test_its_snapshot_and_template_start_on_a_node_without_layers(cluster, old, b, team):
    assert not [*(b.data_dir / "layers").iterdir()]
    client = client_of(cluster, team, "b")
    with client.Sandbox.create("service") as fresh, client.Sandbox.create(old.snapshot) as copy:
        assert fresh.commands.run("cat /built /dev/shm/started").stdout == f"built\n{old.started}"
        assert recall(copy) == old.words[1]


def test_a_new_template_with_a_start_command_starts_alike_on_both_nodes(cluster, team):
    building.build(team, "echo again > /built", name="later", **SERVICE)
    seen = set()
    for node in "ab":
        with client_of(cluster, team, node).Sandbox.create("later") as sandbox:
            seen.add(sandbox.commands.run("cat /built /dev/shm/started").stdout)
    assert [each.split()[0] for each in seen] == ["again"]


def test_an_outage_of_s3_gives_503s_and_loses_nothing(cluster, relay, b):
    client = cluster.client("b", on="b")
    with client.Sandbox.create() as away, client.Sandbox.create() as here:
        words = remember(away), remember(here)
        away.pause(hibernate=True)
        cluster.await_node(away, "")
        relay.cut()
        try:
            path, on_b = f"/sandboxes/{away.sandbox_id}/connect", {"Sandlot-Node": "b"}
            refused(b.api.post(path, json={}, headers=on_b), 503, "blob store")
            path = f"/sandboxes/{here.sandbox_id}/snapshots"
            refused(b.api.post(path, json={"memory": False}), 503, "blob store")

            def setbacks():
                return b.log.read_text().count(f"{here.sandbox_id} cannot go to the blob")

            with cluster.cordoned("b"):
                eventually(setbacks, 60)
            events = ok(b.api.get(f"{V1}/events", params={"subjectID": here.sandbox_id}))
            assert "sandbox.paused" not in str(events)
            assert "sandbox.created" in str(events)
            before = setbacks()
            here.pause(hibernate=True)
            eventually(lambda: setbacks() > before, 60)
            assert recall(here.connect()) == words[1]
        finally:
            relay.mend()
        assert recall(away.connect()) == words[0]


def test_an_import_refuses_what_would_lose_data(cluster, old, postgres, tmp_path):
    def refusal(data_dir=old.server.data_dir, secret="secret.json", **changes):
        done = import_data(data_dir, tmp_path / secret, **cluster.shared | changes)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return done.stderr

    assert (old.too_early.returncode, "another" in old.too_early.stderr) == (1, True)
    assert "in use already" in refusal()
    assert "not a single server's" in refusal(tmp_path)
    assert "--blobs-url" in refusal(blobs_url=None)
    (tmp_path / "taken").write_text("precious")
    assert "exists already" in refusal(secret="taken", database_url=postgres.new_database())
    assert (tmp_path / "taken").read_text() == "precious"


def test_a_single_server_needs_nothing_of_a_clusters(old):
    assert not old.has_driver
    assert "not part of a cluster" in old.no_cluster.stderr
    script = "import sys, sandlot.cli.cluster, sandlot.server.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=100)
    assert not {"psycopg", "boto3", "botocore"} & {*loaded.split()}
