"""`kill -9` of the server after each step of each operation."""

import itertools
import sys
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox

from tests.harness import eventually
from tests.pause import guest
from tests.pause.guest import ask, hibernate, hold, post, rest, run

MORTAL = sys.executable, Path(__file__).with_name("mortal.py")
# What comes first, the operation, where that may leave the sandbox, and how many steps it has.
OPERATIONS = {
    "pause": (None, ("pause", {}), {"running", "frozen"}, 3),
    "hibernate": ({}, ("pause", {"hibernate": True}), {"frozen", "hibernated"}, 8),
    "stop": (None, ("pause", {"memory": False}), {"running", "stopped"}, 6),
    "thaw": ({}, ("connect", {}), {"running"}, 2),
    "restore": ({"hibernate": True}, ("connect", {}), {"hibernated", "frozen", "running"}, 10),
    "boot": ({"memory": False}, ("connect", {}), {"stopped", "running"}, 8),
    "fork": (None, ("fork", {"timeout": 300}), {"running"}, 12),
    "snapshot": (None, ("snapshots", {}), {"running"}, 7),
    "rollback": (None, ("rollback", {"snapshotID": "start"}), {"running"}, 10),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_crash_loses_nothing_and_leaks_nothing(start_server, tmp_path, name):
    first, (verb, body), outcomes, least_steps = OPERATIONS[name]
    fuse = tmp_path / "fuse"
    server = start_server(command=MORTAL, hibernate_after=999)
    sandbox = Sandbox.create(timeout=3600, **server.options)
    held, seen, went_back = hold(sandbox), set(), set()
    hibernate(server, sandbox)  # so that the self-test is behind it
    sandbox.connect(timeout=3600)

    for steps in itertools.count(1):
        run(sandbox, f"echo {steps} > count")
        if name == "rollback":
            sandbox.create_snapshot("start")
            run(sandbox, "touch later /dev/shm/later")
        if first is not None:
            post(server, sandbox, "pause", **first).raise_for_status()
        fuse.write_text(str(steps))
        try:
            reply = post(server, sandbox, verb, **body)
            fuse.unlink()
            break
        except httpx.TransportError:
            server.process.wait(10)
        server.start()

        where = server.log.read_text().rpartition("dying ")[2].partition("\n")[0]
        seen.add(state := rest(server, sandbox))
        assert state in outcomes, where
        assert sandbox.is_running() == (state == "running"), where
        if state in ("hibernated", "stopped"):
            eventually(lambda: not guest.held_on_host(server, sandbox))
        snapshots = [x.snapshot_id for x in Sandbox.list_snapshots(**server.options).next_items()]
        assert len(list(server.data_dir.glob("snapshots/*"))) == len(snapshots), where
        assert len(list(server.data_dir.glob("s[ac]*/*"))) == len(
            server.running() + server.paused()
        )

        sandbox.connect(timeout=3600)
        if name == "rollback":  # its files and its memory are both from before, or both from after
            later = run(sandbox, "ls later /dev/shm/later; rm later /dev/shm/later; true").split()
            went_back.add(len(later))
        copies = [Sandbox.connect(x, **server.options) for x in server.running()]
        copies += [Sandbox.create(x, **server.options) for x in snapshots]
        for each in copies:
            assert run(each, "cat count") == str(steps), where
            if name not in ("stop", "boot"):
                assert ask(each)[:2] == held, where
            if each.sandbox_id != sandbox.sandbox_id:
                each.kill()
        for each in snapshots:
            Sandbox.delete_snapshot(each, **server.options)

    assert reply.is_success, reply.text
    assert steps > least_steps
    assert seen == outcomes
    assert went_back == ({0, 2} if name == "rollback" else set())
    # The fixture now checks the host for processes, cgroups, mounts, loop devices and files.
