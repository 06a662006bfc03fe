"""A sandbox that hits a limit is told why, stays manageable, and leaves its neighbours alone."""

import os
import subprocess
from pathlib import Path

import pytest
from e2b import (
    CommandExitException,
    NotEnoughSpaceException,
    RateLimitException,
    Sandbox,
)

from tests.harness import eventually

HOG = "python -c 'x = b\"x\" * (400 << 20)'"
FULL = "maximum number of concurrent sandboxes"


def failure(sandbox, command):
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run(command)
    return caught.value


def create_on(server, **options):
    return Sandbox.create(**server.options, retries=0, **options)


@pytest.mark.parametrize(("command", "code"), [(HOG, -1), (f"{HOG}; exit $?", 137)])
def test_a_memory_hog_dies_with_the_reason_and_nothing_else_does(create, command, code):
    sandbox, neighbour = create(memory_mb=128), create()
    bystander = sandbox.commands.run("sleep 100", background=True)

    error = failure(sandbox, command)
    assert error.exit_code == code
    assert "out of memory: the sandbox has 128 MiB" in error.error
    assert [each.pid for each in sandbox.commands.list()] == [bystander.pid]
    assert failure(sandbox, "exit 3").error == "exit status 3"
    assert neighbour.commands.run(HOG).exit_code == 0


def test_a_command_that_fails_beside_a_memory_hog_is_not_said_to_be_the_victim(create):
    error = failure(create(memory_mb=128), f"{HOG}; exit 3").error
    assert error.startswith("exit status 3 (meanwhile a process was killed, out of memory")


def test_memory_that_no_process_owns_cannot_take_the_sandbox_down(create):
    sandbox = create(memory_mb=128)
    assert "No space left" in failure(sandbox, "head -c 200M /dev/zero > /dev/shm/a").stderr
    segment = "import ctypes as c; l = c.CDLL(None); l.shmat.restype = c.c_void_p; "
    segment += "c.memset(l.shmat(l.shmget(0, 200 << 20, 0o600), 0, 0), 1, 200 << 20)"
    assert "out of memory" in failure(sandbox, f"python -c '{segment}'").error
    assert sandbox.commands.run("rm /dev/shm/a; echo alive").stdout == "alive\n"


FILL_SOCKETS = """
import socket
listener, held, total = socket.create_server(("127.0.0.1", 0)), [], 0
for _ in range(200):
    sender = socket.create_connection(listener.getsockname())
    held += sender, listener.accept()[0]
    sender.setblocking(False)
    try:
        while True:
            total += sender.send(bytes(1 << 16))
    except BlockingIOError:
        print(total, flush=True)
"""


def test_socket_buffers_count_against_the_sandbox(create):
    sandbox = create(memory_mb=128)
    sandbox.files.write("fill.py", FILL_SOCKETS)
    assert int(sandbox.commands.run("python fill.py | tail -1").stdout) < 128 << 20


def test_all_sandboxes_together_leave_the_host_memory_and_processes(server, sandbox):
    names = ("pids.max", "memory.max", "memory.limit_in_bytes")
    files = [group / name for name in names for group in server.cgroups()]
    processes, memory = (int(file.read_text()) for file in files if file.exists())
    assert processes < int(Path("/proc/sys/kernel/pid_max").read_text())
    assert memory < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_widening_its_affinity_gives_a_sandbox_no_more_cpu(create):
    burn = "timeout 2 sh -c 'while :; do :; done'"
    script = (
        f"taskset -p ffffffff $$ >/dev/null; TIMEFORMAT='%R %U %S'; time ({burn} & {burn} & wait)"
    )
    sandbox = create(cpu_count=1)
    wall, user, system = map(float, sandbox.commands.run(script).stderr.split())
    assert user + system < 1.15 * wall
    quota = "cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || cat cpu/cpu.cfs_{quota,period}_us"
    assert sandbox.commands.run(quota).stdout.split() == ["100000", "100000"]


def test_small_sandboxes_are_spread_over_the_hosts_cpus(start_server):
    server = start_server()
    sandboxes = [create_on(server, cpu_count=1) for _ in range(2)]
    cpus = {min(os.sched_getaffinity(server.agent_pid(each.sandbox_id))) for each in sandboxes}
    assert len(cpus) == min(2, len(os.sched_getaffinity(0)))


SPAWN = 'python -c \'import subprocess as s\nwhile True: s.Popen(["sleep", "100"])\''


def test_a_user_at_the_process_limit_is_told_and_root_can_clean_up(start_server):
    server = start_server(max_processes=40)
    sandbox, neighbour = create_on(server), create_on(server)

    assert "limit of processes" in failure(sandbox, SPAWN).error
    assert int(sandbox.commands.run("pgrep -c sleep", user="root").stdout) == 39
    assert neighbour.commands.run("for i in {1..30}; do sleep 1 & done").exit_code == 0
    sandbox.commands.run("pkill -9 sleep", user="root")
    assert sandbox.commands.run("echo $(echo again)").stdout == "again\n"


def test_files_and_kill_work_in_a_sandbox_with_no_process_to_spare(start_server):
    sandbox = create_on(start_server(max_processes=40))
    bomb = "import os, time\nwhile True:\n try: os.fork()\n except OSError: time.sleep(0.2)"
    bombs = [
        sandbox.commands.run(f"python -c '{bomb}'", user=user, background=True)
        for user in ("user", "root")
    ]

    def refused():
        try:
            sandbox.commands.run("true", shell=["/bin/sh", "-c"], user="nobody", cwd="/")
        except RateLimitException as error:
            return str(error)

    assert "limit of processes" in eventually(refused)
    sandbox.files.write("note", "still here")
    assert sandbox.files.read("note") == "still here"
    assert all(each.kill() for each in bombs)
    eventually(lambda: not refused())


def test_a_full_disk_is_reported_loses_nothing_and_can_be_cleared(start_server):
    server = start_server(disk_mb=100)
    sandbox, neighbour = create_on(server), create_on(server)
    sandbox.files.write("kept", "precious")

    error = failure(sandbox, "cat /dev/zero > big")
    assert "No space left" in error.stderr
    assert "disk of 100 MiB is full" in error.error
    with pytest.raises(NotEnoughSpaceException, match="100 MiB"):
        sandbox.files.write("kept", b"x" * (8 << 20))
    assert sandbox.files.read("kept") == "precious"
    neighbour.commands.run("head -c 50M /dev/zero > big")
    sandbox.files.remove("big")
    sandbox.commands.run("head -c 50M /dev/zero > big")


@pytest.mark.parametrize("path", ["/tmp/kept", "/dev/shm/kept"])
def test_an_overwrite_that_arrives_whole_but_cannot_be_stored_keeps_the_old_file(
    start_server, path
):
    sandbox = create_on(start_server(disk_mb=100), memory_mb=64)
    sandbox.files.write(path, "precious")
    folder = os.path.dirname(path)  # noqa: PTH120
    spare = 5 << 20 if folder == "/tmp" else 1 << 20
    sandbox.commands.run(
        f"fallocate -l $(($(stat -f -c '%a * %S' {folder}) - {spare})) {folder}/big"
    )
    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write(path, b"x" * (3 << 20))
    assert sandbox.files.read(path) == "precious"
    sandbox.files.write(path, "short")
    assert sandbox.files.read(path) == "short"


def test_deleted_files_are_given_back_to_the_host(server, sandbox):
    disk = server.data_dir / f"sandboxes/{sandbox.sandbox_id}-1/disk.ext4"
    sandbox.commands.run("head -c 64M /dev/urandom > big; sync -f .")
    assert disk.stat().st_blocks * 512 > 64 << 20
    sandbox.commands.run("rm big; sync -f .")
    eventually(lambda: disk.stat().st_blocks * 512 < 8 << 20)


def test_a_full_host_answers_429_until_a_sandbox_ends(start_server):
    server = start_server(max_sandboxes=2, pool_size=2)
    first, _ = create_on(server), create_on(server)
    with pytest.raises(RateLimitException, match=f"{FULL}: max_sandboxes is 2"):
        create_on(server)
    first.kill()
    assert create_on(server).is_running()


def test_memory_is_promised_only_up_to_the_overcommit_ratio(start_server):
    server = start_server(memory_overcommit=1.5)
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 21
    for _ in range(3):
        create_on(server, memory_mb=half)
    with pytest.raises(RateLimitException, match=f"{FULL}.*memory_overcommit is 1.5"):
        create_on(server, memory_mb=64)


def test_a_host_that_is_really_short_of_memory_refuses(start_server):
    with pytest.raises(RateLimitException, match=f"{FULL}.*min_free_memory_mb"):
        create_on(start_server(min_free_memory_mb=1 << 30))


def test_near_the_hosts_disk_floor_writers_freeze_and_then_go_on(small_disk, start_server):
    server = start_server(parent=small_disk, min_free_disk_mb=200)
    writer, reader = create_on(server), create_on(server)
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(150 << 20))
    script = "for i in {1..100}; do head -c 1M /dev/urandom >> big; sync big; sleep .02; done"
    command = writer.commands.run(f"{script}; stat -c %s big", background=True, timeout=0)

    logs = f"/sandboxes/{writer.sandbox_id}/logs"
    eventually(lambda: "frozen" in server.api.get(logs).text, 60)
    with pytest.raises(NotEnoughSpaceException, match="host's disk is nearly full"):
        writer.files.read("/etc/hostname")
    with pytest.raises(RateLimitException, match=f"{FULL}.*min_free_disk_mb"):
        create_on(server)
    assert reader.commands.run("echo fine").stdout == "fine\n"

    ballast.unlink()
    assert int(command.wait().stdout) == 100 << 20


def test_a_frozen_sandbox_can_be_killed_on_a_completely_full_host(small_disk, start_server):
    server = start_server(parent=small_disk, min_free_disk_mb=300)
    writer = create_on(server)
    script = "while head -c 1M /dev/urandom >> big; do sync big; sleep .01; done"
    writer.commands.run(script, background=True)
    eventually(lambda: "frozen" in server.api.get(f"/sandboxes/{writer.sandbox_id}/logs").text, 60)

    ballast = small_disk / "ballast"
    subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=64k"], capture_output=True)
    assert writer.kill()
    assert not server.machines()
    ballast.unlink()
