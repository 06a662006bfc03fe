"""What a sandbox does, whichever runtime it has."""

import hashlib
import os
import socket
from pathlib import Path

import pytest

from sandlot import (
    NotEnoughSpaceException,
    PtySize,
    SandboxException,
    Secret,
    TimeoutException,
)
from tests.harness import eventually
from tests.network import world as w
from tests.network.guest import curl, logged
from tests.pause import guest
from tests.ports import support as ports
from tests.runtimes.support import BOTH, count, create_on, failure, run, runtime_of, start_counter

MIB = 1 << 20
CONTENT = os.urandom(3 * MIB)
DIGEST = hashlib.sha256(CONTENT)


@pytest.fixture(scope="module")
def settings():
    return {"disk_mb": 100, "max_processes": 40, "hibernate_after": 3600}


@pytest.fixture(scope="module", params=BOTH)
def isolation(request):
    return request.param


@pytest.fixture(scope="module")
def shared(server, isolation):
    """For tests that leave it as they found it."""
    with create_on(server, isolation=isolation) as sandbox:
        yield sandbox


def test_it_has_the_runtime_that_was_asked_for(server, shared, isolation):
    assert runtime_of(shared) == guest.info(server, shared)["isolation"] == isolation


def test_a_command_has_its_user_folder_variables_and_exit_code(shared):
    script = "echo $(id -un) $PWD $A; echo é >&2; exit 3"
    error = failure(shared, script, user="root", cwd="/tmp", envs={"A": "b"})
    assert (error.stdout, error.stderr, error.exit_code) == ("root /tmp b\n", "é\n", 3)
    assert run(shared, "id -un; sudo id -un").split() == ["user", "root"]


def test_a_command_starts_with_no_signal_ignored(shared):
    assert int(run(shared, "grep SigIgn /proc/self/status").split()[1], 16) == 0


def test_input_arrives_whole_and_ends(shared):
    handle = shared.commands.run("sha256sum", background=True, stdin=True)
    for start in range(0, len(CONTENT), MIB):
        handle.send_stdin(CONTENT[start : start + MIB])
    handle.close_stdin()
    assert handle.wait().stdout.split()[0] == DIGEST.hexdigest()


def test_output_that_is_not_read_holds_the_command_back_and_loses_nothing(shared):
    script = "head -c 48M /dev/zero; touch /tmp/written"
    handle = shared.commands.run(script, background=True, text=False, timeout=150)
    written = []

    def stalled():
        written.append(run(shared, "sleep 0.3; grep wchar /proc/$(pgrep -x head)/io"))
        return written[-2:-1] == written[-1:]

    eventually(stalled, 60)
    assert not shared.files.exists("/tmp/written")
    assert handle.wait().stdout == bytes(48 * MIB)


def test_kill_and_timeout_end_a_command_and_its_children(shared):
    pid = guest.start(shared, "sleep 500 & echo up; wait")
    assert [each.pid for each in shared.commands.list()] == [pid]
    assert shared.commands.kill(pid)
    with pytest.raises(TimeoutException):
        shared.commands.run("sleep 500 & wait", timeout=1)
    eventually(lambda: run(shared, "pgrep -cx sleep || true") == "0")
    assert shared.commands.list() == []


def test_a_background_command_can_be_joined_again(shared):
    pid = start_counter(shared)
    assert [count(shared, pid), count(shared, pid)] == [1, 2]
    handle = shared.commands.connect(pid)
    handle.close_stdin()
    assert handle.wait().exit_code == 0


def test_a_terminal_is_the_shells_own_and_can_be_resized(shared):
    terminal, shown = shared.pty.create(PtySize(rows=24, cols=80)), []
    shared.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    shared.pty.send_stdin(terminal.pid, b"echo $(tty) $(stty size) >/dev/tty; exit\n")
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"/dev/pts/0 30 100" in b"".join(shown)


def test_files_go_in_and_out_with_their_metadata(shared):
    files = shared.files
    files.write("folder/é x", CONTENT, metadata={"kind": "noise"})
    files.rename("folder/é x", "folder/moved")
    assert run(shared, "sha256sum folder/moved").split()[0] == DIGEST.hexdigest()
    assert files.read("folder/moved", format="bytes") == CONTENT
    (entry,) = files.list("folder")
    assert (entry.name, entry.size, entry.owner) == ("moved", len(CONTENT), "user")
    assert files.get_info("folder/moved").metadata == {"kind": "noise"}
    files.remove("folder")
    assert not files.exists("folder")


def test_a_watch_reports_each_change_in_order(shared):
    shared.files.make_dir("watched")
    watch, events = shared.files.watch_dir("watched"), []
    run(shared, "cd watched; echo x >a; chmod 600 a; mv a b; rm b")

    def all_arrived():
        events.extend(f"{each.type.value} {each.name}" for each in watch.get_new_events())
        return "remove b" in events

    eventually(all_arrived)
    watch.stop()
    assert events == ["create a", "write a", "chmod a", "rename a", "create b", "remove b"]


def test_changes_are_those_that_were_made(create):
    sandbox = create()
    assert sandbox.files.changes() == []
    script = """mkdir -p /new/sub; ln -s /etc /new/link; mkfifo /new/pipe; touch /dev/shm/x
        echo more >>/etc/debian_version; chmod 700 /opt; rm /etc/issue; rm -r /etc/skel
        mv /etc/apt /etc/moved; mv /etc/moved /etc/apt; rmdir /srv; touch /srv"""
    run(sandbox, script, "root")
    assert [f"{x.kind.value} {x.path}" for x in sandbox.files.changes()] == [
        "changed /etc/debian_version",
        "deleted /etc/issue",
        "deleted /etc/skel",
        "added /new",
        "added /new/link",
        "added /new/pipe",
        "added /new/sub",
        "changed /opt",
        "changed /srv",
    ]
    assert [each.path for each in sandbox.files.changes("/opt")] == ["/opt"]


def test_a_memory_hog_dies_alone_with_the_reason(shared):
    pid = start_counter(shared)
    error = failure(shared, "tail /dev/zero")  # in small steps, which first empty the cache
    assert "out of memory: the sandbox has 256 MiB" in error.error
    assert count(shared, pid) == 1
    shared.commands.kill(pid)


def test_a_user_at_the_process_limit_is_told_and_root_can_clean_up(create):
    sandbox = create()
    error = failure(sandbox, "while :; do sleep 500 >/dev/null 2>&1 & done", shell=["sh", "-c"])
    assert "limit of processes" in error.error
    eventually(lambda: run(sandbox, "pgrep -cx sleep", "root") == "39")
    run(sandbox, "kill -9 $(pgrep -x sleep)", "root")
    assert run(sandbox, "echo $(echo again)") == "again"


def test_a_full_disk_is_told_and_can_be_cleared(create):
    sandbox = create()
    sandbox.files.write("kept", "precious")
    assert "disk of 100 MiB is full" in failure(sandbox, "cat /dev/zero >big").error
    with pytest.raises(NotEnoughSpaceException, match="100 MiB"):
        sandbox.files.write("kept", CONTENT * 3)
    assert sandbox.files.read("kept") == "precious"
    sandbox.files.remove("big")
    assert sandbox.files.write("kept", CONTENT).name == "kept"


def test_it_sees_as_many_cpus_as_it_has(shared):
    assert run(shared, "nproc") == "1"


def test_metrics_show_what_it_uses(create):
    sandbox = create()
    run(sandbox, "head -c 20M /dev/zero >file; sync file")
    guest.start(sandbox, "echo up; exec dd if=/dev/zero of=/dev/null bs=60M")

    def busy():
        return [x for x in sandbox.get_metrics() if x.mem_used > 60 * MIB and x.cpu_used_pct > 0]

    metric = eventually(busy, 60)[-1]
    assert (metric.cpu_count, metric.mem_total) == (1, 256 * MIB)
    assert metric.mem_used < 200 * MIB
    assert 20 * MIB <= metric.disk_used < 30 * MIB < metric.disk_total <= 100 * MIB


def test_loopback_ports_carry_requests_upgrades_and_half_closes(server, create):
    sandbox = create()
    sandbox.files.write("guest.py", Path(ports.__file__).with_name("guest.py").read_text())
    run(sandbox, "python3 guest.py &>log & until [ -e ready ]; do sleep 0.2; done")
    for port in (8000, 8001):
        with ports.visitor(server, sandbox, port) as visitor:
            assert visitor.post("/here", content=CONTENT).json()["size"] == len(CONTENT)
    with ports.visitor(server, sandbox, 8002) as visitor:
        assert visitor.get("/").status_code == 502

    upgrade = "Connection: Upgrade", "Upgrade: websocket"
    with ports.begin(server, sandbox, "GET /upgrade", *upgrade) as connection:
        assert ports.read_until(connection, b"\r\nhi").startswith(b"HTTP/1.1 101")
        connection.sendall(b"shout")
        assert ports.read_until(connection, b"SHOUT") == b"SHOUT"

    with (
        sandbox.forward(9000) as local,
        socket.create_connection(("127.0.0.1", local.port), 60) as connection,
    ):
        connection.sendall(b"digest\n" + CONTENT)
        connection.shutdown(socket.SHUT_WR)
        assert ports.read_rest(connection) == DIGEST.digest()


@pytest.fixture
def volume(client):
    return client.Volume.create(f"v{os.urandom(4).hex()}", size_mb=64)


def test_a_volume_is_shared_with_the_other_runtime_and_the_api(create, volume, isolation):
    mount = {"name": volume.name, "path": "/data/v"}
    (other,) = set(BOTH) - {isolation}
    writer = create(volumeMounts=[mount])
    reader = create(volumeMounts=[mount | {"readOnly": True}], isolation=other)
    volume.write_file("given", "one", uid=1234, gid=5678, mode=0o604)
    for each in (writer, reader):
        assert run(each, "cd /data/v; stat -c '%u %g %a' given; cat given") == "1234 5678 604\none"

    run(writer, "cd /data/v; echo two >made; sudo sh -c 'echo more >>given; chown 7:8 given'")
    assert volume.read_file("made") == reader.files.read("/data/v/made") == "two\n"
    assert run(reader, "cd /data/v; stat -c %U made; stat -c %u:%g given; cat given").split() == [
        "user",
        "7:8",
        "onemore",
    ]
    assert "Permission denied" in failure(writer, "echo x >/data/v/given").stderr
    remount = "mount -o remount,rw /data/v; touch /data/v/refused"
    assert "Read-only file system" in failure(reader, remount, user="root").stderr


def test_a_volumes_open_file_keeps_it_from_hibernating_and_it_goes_on(server, create, volume):
    sandbox = create(volumeMounts=[{"name": volume.name, "path": "/data/v"}])
    pid = guest.start(sandbox, "exec 3>/data/v/open; echo up; cat >&3", stdin=True)
    with pytest.raises(SandboxException, match="/data/v"):
        sandbox.pause(hibernate=True)
    sandbox.connect()
    handle = sandbox.commands.connect(pid)
    handle.send_stdin("after")
    handle.close_stdin()
    handle.wait()
    assert volume.read_file("open") == "after"

    sandbox.pause(hibernate=True)
    assert guest.rest(server, sandbox) == "hibernated"
    volume.write_file("open", "meanwhile", force=True)
    assert sandbox.connect().files.read("/data/v/open") == "meanwhile"


def test_its_traffic_obeys_the_policy_and_is_logged(create):
    sandbox = create(network={"allowOut": ["site.test"], "denyOut": ["0.0.0.0/0"]})
    assert curl(sandbox, "http://site.test") == w.SITE
    assert logged(sandbox, name="site.test", port=80).verdict == "allowed"
    assert isinstance(curl(sandbox, f"http://{w.OTHER}"), int)
    assert logged(sandbox, address=w.OTHER).verdict == "denied"

    sandbox.update_network({})
    sandbox.pause(hibernate=True)
    assert curl(sandbox.connect(), "http://other.test") == w.OTHER
    assert isinstance(curl(sandbox, f"http://{w.PRIVATE}"), int)
    assert logged(sandbox, address=w.PRIVATE).verdict == "denied"


def test_a_secret_is_added_on_the_way_out(world, client, create, isolation):
    secret = client.Secret.create(f"key-{isolation}", "hush")
    rule = {"transform": {"headers": {"Authorization": f"Bearer {Secret.fill(secret)}"}}}
    sandbox = create(network={"rules": {"site.test": [rule]}})
    assert curl(sandbox, "https://site.test") == w.SITE
    assert world.requests[-1].headers["authorization"] == "Bearer hush"


def test_each_kind_of_pause_keeps_what_it_promises(server, create):
    sandbox = create()
    pid = start_counter(sandbox)
    sandbox.pause()
    assert guest.rest(server, sandbox) == "frozen"
    assert count(sandbox.connect(), pid) == 1

    sandbox.pause(hibernate=True)
    assert guest.rest(server, sandbox) == "hibernated"
    eventually(lambda: not guest.held_on_host(server, sandbox))
    assert count(sandbox.connect(), pid) == 2

    sandbox.files.write("note", "kept")
    sandbox.pause(mode="filesystem")
    assert guest.rest(server, sandbox) == "stopped"
    assert (sandbox.connect().files.read("note"), sandbox.commands.list()) == ("kept", [])


def test_snapshots_forks_and_rollbacks_go_their_own_ways(client, create):
    sandbox = create()
    pid = start_counter(sandbox)
    sandbox.files.write("note", "before")
    assert count(sandbox, pid) == 1
    snapshot = sandbox.create_snapshot()
    sandbox.files.write("note", "after")
    assert count(sandbox, pid) == 2

    copy, (fork,) = create(snapshot.snapshot_id), sandbox.fork()
    with fork:
        assert [count(each, pid) for each in (copy, fork, fork, sandbox)] == [2, 3, 4, 3]
        assert [each.files.read("note") for each in (copy, fork)] == ["before", "after"]
    sandbox.rollback(snapshot)
    assert (sandbox.files.read("note"), count(sandbox, pid)) == ("before", 2)
    client.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_running_and_frozen_sandboxes_outlive_a_killed_server(server, create):
    running, frozen = create(), create()
    pids = {each: start_counter(each) for each in (running, frozen)}
    frozen.pause()
    server.crash()
    server.start()
    assert guest.rest(server, frozen) == "frozen"
    frozen.connect()
    for sandbox, pid in pids.items():
        assert count(sandbox, pid) == 1
        assert curl(sandbox, "http://site.test") == w.SITE
        sandbox.pause(hibernate=True)
        assert count(sandbox.connect(), pid) == 2
