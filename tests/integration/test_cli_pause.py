"""`sandlot sandbox pause | resume | fork | rollback` and `sandlot snapshot`."""

import json
import uuid

import pytest

from sandlot import Sandbox, SandboxException
from sandlot.cli import completion
from tests.integration.cli_support import complaint, output, sandlot, started


def test_a_paused_sandbox_is_shown_resumed_by_use_and_killed_with_the_rest(server, create):
    label = f"batch={uuid.uuid4().hex}"
    box = output("sandbox", "create", "-m", label, "--auto-pause", "--retention=3d").strip()
    other = create(metadata=dict([label.split("=")])).sandbox_id
    try:
        result = sandlot("sandbox", "pause", "missing", box)
        assert (result.returncode, result.stdout) == (1, f"{box}\n")
        assert "missing was not found" in result.stderr
        (row,) = output("sandbox", "list", "-m", label, "--state=paused").splitlines()[1:]
        assert {box, "paused", "3d"} <= {*row.split()}
        assert "Expires" in output("sandbox", "info", box)
        assert "sandbox resume" in complaint(sandlot("sandbox", "resize", box, "--cpus=1"))

        assert output("sandbox", "exec", box, "echo", "awake") == "awake\n"
        info = Sandbox.get_info(box)
        assert info.end_at.timestamp() > info.end_at.now().timestamp() + 250
        assert "is running" in complaint(sandlot("sandbox", "resume", box, "--reboot"))
        output("sandbox", "pause", box, "--files-only", "--retention=0")
        info = Sandbox.get_info(box)
        assert (info.pause_state, info.paused_expires_at) == ("stopped", None)
        resumed = json.loads(output("sandbox", "resume", box, "--memory=384M", "--json"))
        assert (resumed["state"], resumed["memory_mb"]) == ("running", 384)

        Sandbox.pause(box)
        assert output("sandbox", "kill", "--all", "-m", label, "-s", "running") == f"{other}\n"
        assert output("sandbox", "kill", "--all", "-m", label) == f"{box}\n"
    finally:
        Sandbox.kill(box)


def test_a_restore_that_fails_names_the_way_to_reboot(server, sandbox):
    box = sandbox.sandbox_id
    Sandbox.pause(box, hibernate=True)
    next(server.data_dir.glob(f"sandboxes/{box}-*/memory/inventory.img")).unlink()
    with pytest.raises(SandboxException) as caught:
        Sandbox.connect(box)
    assert (caught.value.code, '"reboot"' in caught.value.hint) == ("restore_failed", True)
    said = complaint(sandlot("sandbox", "resume", box))
    assert ("--reboot" in said, "on_resume" in said) == (True, False)
    assert output("sandbox", "resume", box, "--reboot") == f"{box}\n"


def test_an_attached_command_does_not_undo_a_pause(create):
    sandbox = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    with started("sandbox", "exec", sandbox.sandbox_id, "sh", "-c", "echo up; sleep 60") as cli:
        cli.stdout.readline()
        sandbox.pause()
        _, said = cli.communicate(timeout=10)
    assert (cli.returncode, b"sandbox resume" in said) == (125, True)
    assert sandbox.get_info().state == "paused"


def test_a_snapshot_is_saved_run_rolled_back_to_and_deleted(sandbox):
    box, name = sandbox.sandbox_id, f"s{uuid.uuid4().hex[:8]}"
    sandbox.files.write("note", "then")
    snapshot = output("sandbox", "snapshot", "create", box, "-n", name, "--files-only").strip()
    sandbox.files.write("note", "now")
    try:
        (listed,) = json.loads(output("snapshot", "list", box, "--json"))
        assert (listed["snapshot_id"], listed["mode"]) == (snapshot, "filesystem")
        assert completion.snapshots(name[:5]) == [name]
        assert output("run", "-t", name, "cat", "note") == "then"
        assert output("sandbox", "rollback", box, name) == ""
        assert sandbox.files.read("note") == "then"
        assert "snapshot list" in complaint(sandlot("sandbox", "rollback", box, "missing"))
    finally:
        result = sandlot("snapshot", "delete", name, "missing")
    assert (result.returncode, result.stdout) == (1, f"{name}\n")


def test_fork_prints_each_copy(sandbox):
    pid = sandbox.commands.run("sleep 600", background=True).pid
    forks = output("sandbox", "fork", sandbox.sandbox_id, "-n", "2").split()
    try:
        assert [Sandbox.connect(each).commands.list()[0].pid for each in forks] == [pid, pid]
    finally:
        for each in forks:
            Sandbox.kill(each)
