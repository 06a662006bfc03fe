"""Pause, hibernation and resume, through E2B's SDK."""

import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import (
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
    ServiceBusyException,
)

from tests.harness import eventually
from tests.pause import guest
from tests.pause.guest import ask, hibernate, hold, info, post, rest, run

TRACE_ME = "import ctypes, time; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
AUTO = {"on_timeout": "pause", "auto_resume": True}


def test_nothing_runs_while_paused_and_all_goes_on_afterwards(server, create):
    sandbox = create(metadata={"test": "paused"}, envs={"A": "b"})
    held = hold(sandbox)
    guest.start(sandbox, "echo; while :; do echo >> ticks; sleep .01; done")
    ticks = f"/proc/{server.agent_pid(sandbox.sandbox_id)}/root/home/user/ticks"

    assert sandbox.pause()
    assert not sandbox.pause()
    before = os.path.getsize(ticks)  # noqa: PTH202
    assert not sandbox.is_running()
    with pytest.raises(SandboxNotRunningException, match="paused"):
        sandbox.commands.run("true")
    with pytest.raises(SandboxNotFoundException):
        sandbox.set_timeout(60)
    assert guest.visit(server, sandbox).status_code == 502
    assert (rest(server, sandbox), info(server, sandbox)["pauseMode"]) == ("frozen", "full")
    query = SandboxQuery(metadata={"test": "paused"}, state=[SandboxState.PAUSED])
    assert [x.sandbox_id for x in Sandbox.list(query).next_items()] == [sandbox.sandbox_id]
    assert sandbox.sandbox_id not in server.running()
    time.sleep(0.2)
    assert os.path.getsize(ticks) == before  # noqa: PTH202

    assert post(server, sandbox, "connect").status_code == 201
    assert post(server, sandbox, "connect").status_code == 200
    assert post(server, sandbox, "resume").status_code == 409
    assert ask(sandbox) == [*held, 2]
    assert run(sandbox, "echo $A") == "b"
    eventually(lambda: int(run(sandbox, "wc -c < ticks")) > before)


def test_a_hibernated_sandbox_holds_nothing_on_the_host(server, sandbox):
    held = hold(sandbox)
    assert guest.held_on_host(server, sandbox)
    sandbox.pause()
    hibernate(server, sandbox)
    assert rest(server, sandbox) == "hibernated"
    eventually(lambda: not guest.held_on_host(server, sandbox))
    assert post(server, sandbox, "pause", hibernate=True).json()["error_code"] == "already_paused"

    assert post(server, sandbox, "resume").status_code == 201
    assert guest.visit(server, sandbox).json() == [*held, 2]
    eventually(lambda: not guest.has_images(server, sandbox))
    assert sandbox.get_metrics()[-1].cpu_used_pct >= 0


def test_the_clock_is_right_after_a_long_pause(server, create):
    frozen, hibernated = create(), create()
    frozen.pause()
    hibernate(server, hibernated)
    time.sleep(10)
    for sandbox in (frozen, hibernated):
        sandbox.connect()
        assert abs(float(run(sandbox, "date +%s.%N")) - time.time()) < 1


def test_what_processes_have_open_comes_back(server, sandbox):
    program = """
import contextlib, ctypes, fcntl, mmap, os, pty, signal, socket, subprocess, time
deleted = open("gone", "w+"); deleted.write("ghost"); deleted.flush(); os.unlink("gone")
replaced = open("/etc/debian_version"); os.system("sudo sed -i s/^/x/ /etc/debian_version")
locked = open("lock", "w"); fcntl.flock(locked, fcntl.LOCK_EX)
shared = open("/dev/shm/s", "w+b"); shared.truncate(4); shared = mmap.mmap(shared.fileno(), 4)
shared[:] = b"shm!"
meminfo, stat = open("/proc/meminfo"), open("/proc/stat")
listener = socket.create_server(("127.0.0.1", 80))
near = socket.create_connection(("127.0.0.1", 80)); far = listener.accept()[0]; near.send(b"queued")
near.setblocking(False); sent = 0
with contextlib.suppress(BlockingIOError):
    while True: sent += near.send(bytes(65536))
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
segment = libc.shmat(libc.shmget(1, 4096, 0o1600), None, 0); ctypes.memmove(segment, b"sysv", 4)
stopped = subprocess.Popen(["sleep", "999"]); stopped.send_signal(signal.SIGSTOP)
if not pty.fork()[0]: os.execvp("sudo", ["sudo", "sleep", "999"])
time.sleep(.3); print("ready", flush=True); input()
assert ctypes.string_at(segment) == b"sysv"
assert open("/proc/sys/kernel/shm_rmid_forced").read() == "1\\n"
assert "T (stopped)" in open(f"/proc/{stopped.pid}/status").read()
assert len(far.makefile("rb").read(sent + 6)) == sent + 6
near.send(b"queued")
deleted.seek(0)
print(deleted.read(), replaced.read()[0] != "x", shared[:], far.recv(9), end=" ")
print(meminfo.read(8), stat.read(3))
"""
    pid = guest.start(sandbox, program, shell=["python", "-c"], stdin=True)
    watcher = sandbox.files.watch_dir("/tmp")
    for _ in range(2):
        hibernate(server, sandbox)
        sandbox.connect()
    assert run(sandbox, "flock -n lock true || echo locked; mkdir /tmp/new") == "locked"
    assert [event.name for event in watcher.get_new_events()] == ["new"]
    handle = sandbox.commands.connect(pid)
    sandbox.commands.send_stdin(pid, "\n")
    assert handle.wait().stdout == "ghost True b'shm!' b'queued' MemTotal cpu\n"


def test_a_filesystem_pause_keeps_the_files_and_ends_the_processes(server, sandbox):
    hold(sandbox)
    sandbox.files.write("kept", "precious")
    boot = run(sandbox, BOOT_ID)
    hibernate(server, sandbox)
    assert run(sandbox.connect(), BOOT_ID) == boot
    sandbox.pause(mode="filesystem")
    assert (rest(server, sandbox), info(server, sandbox)["pauseMode"]) == ("stopped", "filesystem")
    eventually(lambda: not guest.held_on_host(server, sandbox))
    sandbox.connect()
    assert (sandbox.files.read("kept"), guest.processes(sandbox)) == ("precious", set())
    assert uuid.UUID(run(sandbox, BOOT_ID)) != uuid.UUID(boot)


@pytest.mark.parametrize("deeply", [False, True], ids=["frozen", "hibernated"])
def test_a_resume_can_reboot_or_resize(server, sandbox, deeply):
    def pause():
        post(server, sandbox, "pause", hibernate=deeply).raise_for_status()

    held = hold(sandbox, 100)
    pause()
    refusal = post(server, sandbox, "connect", memoryMB=64)
    assert (refusal.status_code, "cannot shrink" in refusal.text) == (409, True)
    assert rest(server, sandbox) == ("hibernated" if deeply else "frozen")
    post(server, sandbox, "connect", cpuCount=1, memoryMB=256).raise_for_status()
    assert ask(sandbox)[:2] == held
    assert run(sandbox, f"nproc; taskset -p {held[0]} | grep -c ': [1248]0*$'") == "1\n1"
    assert run(sandbox, "free -m | awk '/Mem/ {print $2}'") == "256"

    sandbox.files.write("kept", "precious")
    pause()
    sandbox.connect(on_resume="reboot")
    assert (sandbox.files.read("kept"), guest.processes(sandbox)) == ("precious", set())


def test_an_open_stream_breaks_and_its_command_lives(server, sandbox):
    stalled = sandbox.commands.run("yes", background=True, timeout=0)  # nobody reads it
    handle = sandbox.commands.run("read line; echo $line", background=True, stdin=True)
    time.sleep(0.3)
    hibernate(server, sandbox)
    with pytest.raises(SandboxException, match="interrupted by a pause"):
        handle.wait()
    sandbox.connect()
    assert sandbox.commands.kill(stalled.pid)
    sandbox.commands.send_stdin(handle.pid, "still here\n")
    assert sandbox.commands.connect(handle.pid).wait().stdout == "still here\n"


def test_a_timeout_pauses_each_time_and_never_kills(server, create):
    sandbox = create(lifecycle={"on_timeout": "pause"})
    held = hold(sandbox)
    sandbox.set_timeout(0)
    eventually(lambda: rest(server, sandbox) == "frozen")
    sandbox.connect(timeout=1)
    assert rest(server, sandbox) == "running"
    eventually(lambda: rest(server, sandbox) == "frozen")
    with pytest.raises(SandboxNotRunningException):  # it did not ask to be woken
        sandbox.files.exists("/")
    assert ask(sandbox.connect())[:2] == held


def test_a_timeout_can_pause_the_files_alone(server, create):
    sandbox = create(timeout=1, lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
    eventually(lambda: rest(server, sandbox) == "stopped")


def test_requests_wake_it_once_their_credentials_are_checked(server, create):
    sandbox = create(timeout=30, lifecycle=AUTO, network={"allow_public_traffic": False})
    held, envd = hold(sandbox), server.envd(sandbox.sandbox_id)
    token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    hibernate(server, sandbox)

    assert guest.visit(server, sandbox).status_code == 403
    assert envd.get("/envs", headers={"X-Access-Token": "wrong"}).status_code == 401
    assert envd.get("/envs", headers={"Sandlot-Wake": "false"}).status_code == 502
    assert not sandbox.is_running()
    assert rest(server, sandbox) == "hibernated"

    with ThreadPoolExecutor() as threads:
        replies = threads.map(lambda _: guest.visit(server, sandbox, **token).json(), range(4))
        assert sorted(replies) == [[*held, count] for count in (2, 3, 4, 5)]
    assert 290 < sandbox.get_info().end_at.timestamp() - time.time() <= 300
    sandbox.pause()
    assert ask(sandbox) == [*held, 6]

    sandbox.pause(mode="filesystem")
    with pytest.raises(SandboxNotRunningException):
        sandbox.files.exists("/")


def test_a_paused_sandbox_is_kept_until_its_retention_ends(server, sandbox):
    sandbox.connect(timeout=1)
    sandbox.set_timeout(1)
    sandbox.pause()
    time.sleep(1.5)
    assert info(server, sandbox)["expiresAt"] is None
    before = time.time()
    sandbox.set_paused_retention(3600)
    assert sandbox.get_info().paused_expires_at.timestamp() >= before + 3600

    route = f"/sandboxes/{sandbox.sandbox_id}"
    server.api.put(f"{route}/paused-retention", json={"pausedRetentionSeconds": 1})
    eventually(lambda: "longer than its retention" in server.api.get(route).text)
    eventually(lambda: sandbox.sandbox_id not in server.machines())


def test_a_failed_restore_keeps_everything_and_says_what_to_do(server, sandbox):
    held = hold(sandbox)
    sandbox.files.write("kept", "precious")
    hibernate(server, sandbox)
    image = guest.folder(server, sandbox) / "memory/pages-2.img"
    content = image.read_bytes()
    image.write_bytes(b"")
    with pytest.raises(SandboxException, match=r'nothing is lost.*on_resume="reboot"'):
        sandbox.connect()
    assert rest(server, sandbox) == "hibernated"
    assert "could not be restored" in info(server, sandbox)["pauseNote"]
    eventually(lambda: not guest.held_on_host(server, sandbox))

    (guest.folder(server, sandbox) / "memory/pages-2.img").write_bytes(content)
    assert ask(sandbox.connect())[:2] == held
    hibernate(server, sandbox)
    image = guest.folder(server, sandbox) / "memory/core-1.img"
    image.write_bytes(bytes(image.stat().st_size))  # which only CRIU can tell
    assert post(server, sandbox, "connect").json()["error_code"] == "restore_failed"
    assert sandbox.connect(on_resume="reboot").files.read("kept") == "precious"


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("touch a; ln a b; exec 3<a; rm a; echo; sleep 999", "by a deleted name"),
        (f"python -uc '{TRACE_ME}; print(); time.sleep(999)'; :", "CRIU failed"),
        ("cp /bin/sleep s; ./s 999 & sleep .1; chmod -x s; echo; wait", "a trial showed"),
    ],
    ids=["relinked", "traced", "unrestorable"],
)
def test_one_that_cannot_be_saved_stays_frozen_and_whole(server, sandbox, command, why):
    held = hold(sandbox)
    pid = guest.start(sandbox, command)
    refusal = post(server, sandbox, "pause", hibernate=True)
    assert (refusal.status_code, "stays frozen" in refusal.text) == (409, True), refusal.text
    assert (rest(server, sandbox), why in info(server, sandbox)["pauseNote"]) == ("frozen", True)
    assert ask(sandbox.connect())[:2] == held
    assert "link_remap" not in run(sandbox, "ls")

    sandbox.commands.kill(pid)
    hibernate(server, sandbox)
    assert ask(sandbox.connect())[:2] == held


def test_a_frozen_sandbox_that_the_host_kills_keeps_its_files(server, sandbox):
    sandbox.files.write("kept", "precious")
    sandbox.pause()
    os.kill(server.agent_pid(sandbox.sandbox_id), signal.SIGKILL)
    for group in server.cgroups():  # as the OOM killer does on cgroup v1
        for file in group.glob(f"{sandbox.sandbox_id}-*/freezer.state"):
            file.write_text("THAWED")
    eventually(lambda: rest(server, sandbox) == "stopped")
    assert "killed on the host" in info(server, sandbox)["pauseNote"]
    assert sandbox.connect().files.read("kept") == "precious"


def test_requests_do_not_repeat_a_restore_that_has_just_failed(server, create):
    sandbox = create(lifecycle=AUTO)
    hibernate(server, sandbox)
    (guest.folder(server, sandbox) / "memory/inventory.img").unlink()
    first, second = (guest.visit(server, sandbox).json() for _ in range(2))
    assert first["error_code"] == second["error_code"] == "restore_failed"
    assert ("nothing is lost" in first["message"], "is paused:" in second["message"]) == (
        True,
        True,
    )


def test_shared_memory_that_would_not_fit_when_restored_stays_frozen(server, create):
    sandbox = create(memory_mb=128)
    program = """
import os, time
data = os.urandom(50 << 20)
for _ in range(5):
    if not os.fork(): time.sleep(999)
"""
    sandbox.commands.run(program, shell=["python", "-c"])
    assert "a trial showed" in post(server, sandbox, "pause", hibernate=True).text
    assert run(sandbox.connect(), "pgrep -c python") == "5"


@pytest.mark.parametrize("spoil", ["mkfifo", "mkdir", "truncate -s 600M", "ln -s /dev/zero"])
def test_it_boots_whatever_has_become_of_its_account_files(sandbox, spoil):
    sandbox.commands.run(f"cd /etc; rm group; {spoil} group", user="root")
    sandbox.pause(mode="filesystem")
    assert run(sandbox.connect(), "ls -d /etc/group*moved*").startswith("/etc/group.moved-")


def test_only_a_strict_pause_needs_the_agent_to_answer(server, sandbox):
    os.kill(agent := server.agent_pid(sandbox.sandbox_id), signal.SIGSTOP)
    with pytest.raises(ServiceBusyException, match="does not answer"):
        sandbox.pause(strict=True, retries=0)
    assert rest(server, sandbox) == "running"
    assert sandbox.pause()
    sandbox.connect()
    os.kill(agent, signal.SIGCONT)
    assert run(sandbox, "echo alive") == "alive"


def test_races_end_in_one_true_state(server, create):
    verbs = [("pause", {}), ("pause", {"hibernate": True}), ("connect", {"timeout": 1})]
    verbs += [("timeout", {"timeout": 0}), ("fork", {"timeout": 60})]
    sandbox = create(lifecycle={"on_timeout": "pause"})
    held = hold(sandbox)
    with ThreadPoolExecutor(15) as threads:
        replies = list(threads.map(lambda x: post(server, sandbox, x[0], **x[1]), verbs * 3))
        assert {each.status_code for each in replies} <= {200, 201, 204, 404, 409}
        assert ask(sandbox.connect(timeout=60))[:2] == held

        racing = [threads.submit(post, server, sandbox, x, **body) for x, body in verbs[::-1]]
        assert sandbox.kill()
        replies += [each.result() for each in racing]
    assert server.api.get(f"/sandboxes/{sandbox.sandbox_id}").status_code == 404
    assert not [each for each in server.traces() if sandbox.sandbox_id in each]
    for reply in replies:
        if reply.url.path.endswith("fork") and reply.is_success:
            with Sandbox.connect(reply.json()[0]["sandbox"]["sandboxID"]) as fork:
                assert ask(fork)[:2] == held


@pytest.mark.parametrize(
    ("verb", "body", "words"),
    [
        ("pause", {"memory": "no"}, "memory"),
        ("pause", {"later": True}, "does not know"),
        ("resume", {"autoPause": True}, "set it at create"),
        ("fork", {"count": 0}, "from 1 to 100"),
        ("fork", {"count": 101}, "from 1 to 100"),
        ("fork", {"timeout": 0}, "timeout must"),
        ("snapshots", {"name": "../x"}, "name is"),
        ("snapshots", {"name": "others/x"}, "name is"),
        ("snapshots", {"name": "x" * 129}, "name is"),
        ("rollback", {}, "snapshotID"),
    ],
)
def test_bad_input_changes_nothing(server, sandbox, verb, body, words):
    response = post(server, sandbox, verb, **body)
    assert (response.status_code, words in response.text) == (400, True), response.text
    assert run(sandbox, "echo alive") == "alive"
