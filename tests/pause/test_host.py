"""What the host's state and settings mean for paused sandboxes."""

import subprocess
import uuid

import pytest
from e2b import RateLimitException, Sandbox, SandboxException

from sandlot.server import programs
from sandlot.server.agent import binary
from tests.harness import eventually
from tests.pause import guest
from tests.pause.guest import ask, hibernate, hold, info, post, rest, run


def create_on(server, **options):
    return Sandbox.create(**server.options, retries=0, **options)


def test_it_hibernates_by_itself_after_the_set_time(start_server):
    server = start_server(hibernate_after=1)
    sandbox = create_on(server)
    held = hold(sandbox)
    sandbox.pause()
    assert rest(server, sandbox) == "frozen"
    eventually(lambda: rest(server, sandbox) == "hibernated")
    assert ask(sandbox.connect())[:2] == held


def test_it_hibernates_at_once_to_make_room(start_server):
    server = start_server(max_sandboxes=1, hibernate_after=999)
    first = create_on(server)
    held = hold(first)
    first.pause()
    second = create_on(server)
    assert rest(server, first) == "hibernated"
    with pytest.raises(RateLimitException):
        first.connect()
    second.pause()
    assert ask(first.connect())[:2] == held
    assert rest(server, second) == "hibernated"

    first.pause()
    server.stop()
    server.settings["min_free_memory_mb"] = 1 << 30
    server.start()
    eventually(lambda: rest(server, first) == "hibernated")


@pytest.mark.parametrize("criu", ["/no/such/criu", "/bin/true"], ids=["missing", "broken"])
def test_without_criu_a_pause_stays_frozen_and_files_can_be_copied(start_server, criu):
    server = start_server(criu=criu, hibernate_after=0)
    sandbox = create_on(server)
    held = hold(sandbox)
    sandbox.files.write("kept", "precious")
    for verb, body in (("pause", {"hibernate": True}), ("snapshots", {}), ("fork", {})):
        refusal = post(server, sandbox, verb, **body).json()
        assert (refusal["error_code"], "install-criu" in refusal["message"]) == (
            "unsupported",
            True,
        )
    assert server.running() == [sandbox.sandbox_id]

    sandbox.pause()
    assert "install-criu" in eventually(lambda: info(server, sandbox)["pauseNote"])
    assert rest(server, sandbox) == "frozen"
    assert ask(sandbox.connect())[:2] == held

    fork = post(server, sandbox, "fork", memory=False).json()[0]["sandbox"]["sandboxID"]
    snapshot = sandbox.create_snapshot(mode="filesystem").snapshot_id
    for copy in (Sandbox.connect(fork, **server.options), create_on(server, template=snapshot)):
        assert (copy.files.read("kept"), guest.processes(copy)) == ("precious", set())


def test_after_a_reboot_every_sandbox_is_paused_with_its_files(start_server):
    server = start_server(hibernate_after=999, pool_size=1)
    running, frozen, hibernated = sandboxes = [create_on(server) for _ in range(3)]
    held = hold(hibernated)
    for sandbox in sandboxes:
        sandbox.files.write("kept", sandbox.sandbox_id)
    frozen.pause()
    hibernate(server, hibernated)
    snapshot = running.create_snapshot().snapshot_id
    guest.reboot(server)

    assert [rest(server, each) for each in sandboxes] == ["stopped", "stopped", "hibernated"]
    assert "the host restarted" in info(server, running)["pauseNote"]
    for sandbox in sandboxes:
        assert sandbox.connect().files.read("kept") == sandbox.sandbox_id
    assert ask(hibernated)[:2] == held
    assert create_on(server, template=snapshot).files.read("kept") == running.sandbox_id


def test_a_full_disk_loses_nothing_and_the_state_shown_is_true(small_disk, start_server):
    server = start_server(parent=small_disk, min_free_disk_mb=0, hibernate_after=999)
    running, frozen, hibernated = sandboxes = [create_on(server) for _ in range(3)]
    held = [hold(each, 20) for each in sandboxes]
    for sandbox in sandboxes:
        run(sandbox, "echo precious > kept; sync")
    frozen.pause()
    hibernate(server, hibernated)
    ballast = small_disk / "ballast"
    subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=64k"], capture_output=True)

    for sandbox, verb in ((running, "pause"), (running, "snapshots"), (running, "fork")):
        assert post(server, sandbox, verb).status_code == 507
    assert post(server, frozen, "pause", hibernate=True).status_code == 507
    # A resume needs only a few blocks. ext4 may find them all, or enough for the restore alone.
    resumed = post(server, hibernated, "connect").is_success
    assert [rest(server, each) for each in (running, frozen)] == ["running", "frozen"]
    assert rest(server, hibernated) in (["running"] if resumed else ["hibernated", "frozen"])
    assert hibernated.is_running() == resumed
    assert guest.visit(server, running).json()[:2] == held[0]

    ballast.unlink()
    for sandbox, expected in zip(sandboxes, held, strict=True):
        assert ask(sandbox.connect())[:2] == expected
        hibernate(server, sandbox)
        assert sandbox.connect(on_resume="reboot").files.read("kept") == "precious\n"


def test_a_disk_that_fills_during_the_save_leaves_it_frozen(small_disk, start_server, tmp_path):
    ballast, armed, criu = small_disk / "ballast", tmp_path / "armed", tmp_path / "criu"
    fill = f"[ -e {armed} ] && dd if=/dev/zero of={ballast} bs=64k && truncate -s -8M {ballast}"
    criu.write_text(f'#!/bin/sh\n{fill}\nexec {programs.find_criu(None)} "$@"\n')
    criu.chmod(0o755)
    server = start_server(parent=small_disk, min_free_disk_mb=0, criu=criu, hibernate_after=999)
    sandbox = create_on(server)
    held = hold(sandbox, 30)
    hibernate(server, sandbox)
    sandbox.connect()
    eventually(lambda: not guest.has_images(server, sandbox))

    armed.touch()
    assert "stays frozen" in post(server, sandbox, "pause", hibernate=True).text
    assert not guest.has_images(server, sandbox)
    armed.unlink()
    ballast.unlink()
    assert ask(sandbox.connect())[:2] == held


def test_no_variable_file_or_memory_of_a_killed_sandbox_is_left_in_the_data_folder(start_server):
    server, marker = start_server(disk_mb=64), uuid.uuid4().hex
    sandbox = create_on(server, envs={"M": marker})
    guest.start(sandbox, f"echo {marker} | tee kept /dev/shm/kept; sleep 999; :")
    snapshot = sandbox.create_snapshot().snapshot_id
    sandbox.fork()[0].kill()
    hibernate(server, sandbox)
    sandbox.connect()
    hibernate(server, sandbox)
    found = " ".join(guest.files_with(server, marker))
    assert all(part in found for part in ("disk.ext4", "memory/pages", "snapshots/", "state/"))

    Sandbox.delete_snapshot(snapshot, **server.options)
    sandbox.kill()
    assert guest.files_with(server, marker) == []
    assert server.api.get(f"/sandboxes/{sandbox.sandbox_id}/logs").status_code == 404


def test_an_old_agent_is_kept_only_while_saved_memory_needs_it(start_server, tmp_path):
    binary.compile_to(older := tmp_path / "older", ("-O0", "-static"))
    server = start_server(agent_binary=older)
    sandbox = create_on(server)
    held = hold(sandbox)
    snapshot = sandbox.create_snapshot().snapshot_id
    hibernate(server, sandbox)
    server.stop()
    server.settings["agent_binary"] = ""
    server.start()

    def agents():
        return len(list((server.data_dir / "agents").iterdir()))

    assert ask(sandbox.connect())[:2] == held
    sandbox.kill()
    server.stop()
    server.start()
    assert agents() == 2
    with create_on(server, template=snapshot) as copy:
        assert ask(copy)[:2] == held
    Sandbox.delete_snapshot(snapshot, **server.options)
    eventually(lambda: agents() == 1)
    with pytest.raises(SandboxException, match="does not exist"):
        create_on(server, template=snapshot)
