"""Calls that save sandboxes or change volumes, over a connection that breaks."""

import os
import uuid

import pytest

from sandlot import RetryPolicy, Sandbox, TimeoutException, Volume, VolumeException
from tests.faults.conftest import QUICK
from tests.faults.proxy import Fault


@pytest.fixture
def volume(proxy):
    proxy.faults.append(Fault("reset"))
    volume = Volume.create(f"v{uuid.uuid4().hex[:8]}", api_url=proxy.url, retries=QUICK)
    yield volume
    Volume.destroy(volume.volume_id)


def test_a_pause_snapshot_or_fork_whose_answer_is_lost_happens_once(server, proxy):
    with Sandbox.create(api_url=proxy.url, retries=QUICK) as sandbox:
        before = {*server.running()}
        proxy.faults.append(Fault("reset"))
        (fork,) = sandbox.fork(mode="filesystem")
        with fork:
            assert {*server.running()} - before == {fork.sandbox_id}
        proxy.faults.append(Fault("reset"))
        snapshot = sandbox.create_snapshot(mode="filesystem")
        assert [*sandbox.list_snapshots()] == [snapshot]
        for call in (lambda: Sandbox.delete_snapshot(snapshot, api_url=proxy.url), sandbox.pause):
            proxy.faults.append(Fault("reset"))
            assert call() is True
    assert proxy.spoiled == 4


def test_silence_costs_a_slow_call_no_retry_but_a_chosen_timeout_holds(proxy):
    with Sandbox.create(api_url=proxy.url, retries=RetryPolicy(1, stall_timeout=1.5)) as sandbox:
        proxy.faults += [Fault("stall"), Fault("stall")]
        assert sandbox.pause()
        proxy.faults.append(Fault("stall"))
        with pytest.raises(TimeoutException, match=r"0\.2 s"):
            sandbox.connect(request_timeout=0.2)


def test_a_change_to_a_volume_whose_answer_is_lost_succeeds(proxy, volume):
    for call in (volume.make_dir, volume.remove):
        proxy.faults.append(Fault("reset"))
        call("folder")
    assert (proxy.spoiled, volume.exists("folder")) == (3, False)


def test_a_broken_download_from_a_volume_never_joins_two_versions(proxy, volume):
    content = os.urandom(4 << 20)
    proxy.faults.append(Fault("reset", "request", 2 << 20))
    volume.write_file("file", content)
    proxy.faults.append(Fault("reset", at=1 << 20))
    assert volume.read_file("file", "bytes") == content

    proxy.faults.append(Fault("reset", at=1 << 20))
    with volume.read_file("file", "stream") as pieces:
        next(pieces)
        volume.write_file("file", bytes(len(content)), force=True)
        with pytest.raises(VolumeException) as caught:
            list(pieces)
    assert (caught.value.code, proxy.spoiled) == ("aborted", 4)
