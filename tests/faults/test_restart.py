"""Sandboxes outlive their server, however it ends, and nothing else does."""

import json
import os
import random
import shutil
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest
from e2b import CommandExitException, FilesystemEventType, RateLimitException, Sandbox

from tests.harness import Server, eventually

COUNTER = "i=0; while :; do echo $((++i)); echo $i > count.new; mv count.new count; sleep .02; done"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_a_counter_keeps_its_pid_and_its_output_across_a_restart(start_server, number):
    server = start_server(pool_size=2)
    sandbox = Sandbox.create(envs={"A": "b"}, metadata={"k": "v"}, **server.options)
    info = sandbox.get_info()
    counter = sandbox.commands.run(f"read go; {COUNTER}", background=True, stdin=True, timeout=0)
    counter.disconnect()
    sandbox.commands.send_stdin(counter.pid, "go\n")
    eventually(lambda: sandbox.files.exists("count"))
    before = int(sandbox.files.read("count"))

    server.stop(number)
    server.start()

    assert sandbox.get_info() == info
    assert [each.pid for each in sandbox.commands.list()] == [counter.pid]
    assert sandbox.commands.run("echo $A").stdout == "b\n"
    now = int(sandbox.files.read("count"))
    assert now > before
    output = ""
    for stdout, _, _ in sandbox.commands.connect(counter.pid):
        if (output := output + stdout).count("\n") > now + 5:
            break
    numbers = output.split("\n")[:-1]
    assert numbers == [str(n) for n in range(1, len(numbers) + 1)]


def test_what_happens_while_no_server_runs_is_there_for_the_next(start_server):
    server = start_server()
    sandbox = Sandbox.create(**server.options)
    watcher = sandbox.files.watch_dir("/tmp")
    script = "echo before; read go < fifo; echo during; mkdir /tmp/new; exit 7"
    sandbox.commands.run("mkfifo fifo")
    command = sandbox.commands.run(script, background=True)
    assert next(iter(command))[0] == "before\n"
    doomed = sandbox.commands.run("sleep 100", background=True, timeout=2)
    expiring = Sandbox.create(timeout=2, **server.options)

    server.crash()
    with open(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/root/home/user/fifo", "w") as fifo:  # noqa: PTH123
        fifo.write("go\n")
    time.sleep(2)
    server.start()

    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.connect(command.pid).wait()
    assert (caught.value.stdout, caught.value.exit_code) == ("during\n", 7)
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.connect(doomed.pid).wait()
    assert "reached its timeout" in caught.value.error
    assert [(e.type, e.name) for e in watcher.get_new_events()] == [
        (FilesystemEventType.CREATE, "new")
    ]
    assert not expiring.is_running()
    eventually(lambda: server.machines() == {sandbox.sandbox_id})


def test_limits_and_idempotency_keys_count_adopted_sandboxes(start_server):
    server = start_server(max_sandboxes=1)
    sandbox = Sandbox.create(idempotency_key="once", **server.options)
    server.crash()
    server.start()
    assert Sandbox.create(idempotency_key="once", **server.options).sandbox_id == sandbox.sandbox_id
    with pytest.raises(RateLimitException):
        Sandbox.create(retries=0, **server.options)


def test_a_kill_that_was_only_recorded_is_finished(start_server):
    server = start_server()
    sandbox = Sandbox.create(**server.options)
    server.crash()
    with closing(sqlite3.connect(server.data_dir / "state/sandlot.db")) as database, database:
        database.execute(
            "UPDATE sandboxes SET state = 'ending', end_reason = 'it was killed on request'"
        )
    server.start()
    assert not sandbox.is_running()
    eventually(lambda: not server.traces())


def churn(server, stopping, created, killed, doubtful):
    """Creates and kills sandboxes, noting what the server acknowledged."""
    api = server.client({"X-API-Key": server.key})
    with suppress(httpx.TransportError):
        for round_ in range(1000):
            if stopping.is_set():
                return
            response = api.post("/v2/sandboxes", json={"templateID": "base"})
            created.add(sandbox_id := response.raise_for_status().json()["sandboxID"])
            if round_ % 3:
                doubtful.add(sandbox_id)
                api.delete(f"/sandboxes/{sandbox_id}").raise_for_status()
                killed.add(sandbox_id)


@pytest.mark.timeout(400)
def test_crashes_at_random_moments_lose_no_sandbox_and_leak_nothing(start_server):
    server, chance = start_server(pool_size=2), random.Random(2)
    total = 0
    for _ in range(12):
        created, killed, doubtful, stopping = set(), set(), set(), threading.Event()
        with ThreadPoolExecutor() as threads:
            work = [
                threads.submit(churn, server, stopping, created, killed, doubtful) for _ in range(4)
            ]
            time.sleep(chance.uniform(0.02, 0.8))
            server.crash()
            stopping.set()
            for each in work:
                each.result()
        if chance.random() < 0.4:  # and once more, while it is starting or recovering
            server.launch()
            time.sleep(chance.uniform(0.1, 1.0))
            server.crash()
        server.start()

        running = set(server.running())
        assert created - doubtful <= running
        assert not killed & running
        eventually(lambda: len(server.machines() - running) == 2)  # noqa: B023
        for sandbox_id in running:
            with Sandbox.connect(sandbox_id, **server.options) as sandbox:
                assert sandbox.commands.run("echo $E2B_SANDBOX_ID").stdout.strip() == sandbox_id
        total += len(created)
    assert total > 12
    # The fixture now checks the host for processes, cgroups, mounts, loop devices and files.


def reason(server, sandbox):
    response = server.api.get(f"/sandboxes/{sandbox.sandbox_id}")
    return response.status_code == 404 and response.json()["message"]


def test_a_death_caused_by_the_host_is_reported_as_such(start_server):
    server = start_server()
    sandbox = Sandbox.create(memory_mb=64, **server.options)
    with pytest.raises(CommandExitException):  # an earlier OOM kill must not get the blame
        sandbox.commands.run("tail /dev/zero")
    command = sandbox.commands.run("sleep 100", background=True)
    os.kill(server.agent_pid(sandbox.sandbox_id), signal.SIGKILL)

    with pytest.raises(Exception, match="killed on the host"):
        command.wait()
    assert "killed on the host" in reason(server, sandbox)
    logs = f"/sandboxes/{sandbox.sandbox_id}/logs"
    eventually(lambda: "ended: it was killed on the host" in server.api.get(logs).text)
    eventually(lambda: not server.traces())


def test_a_command_that_the_host_had_no_memory_for_does_not_blame_the_sandbox(start_server):
    server = start_server()
    sandbox = Sandbox.create(memory_mb=256, **server.options)
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("tail /dev/zero")
    assert "the sandbox has 256 MiB" in caught.value.error
    for parent in server.cgroups():  # the server's own group stands for a small host
        for name in ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max"):
            if (parent / name).exists():
                (parent / name).write_text(str(128 << 20))
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("tail /dev/zero")
    assert "out of memory on the host, not in the sandbox" in caught.value.error


def test_deaths_while_no_server_ran_each_get_their_reason(start_server):
    server = start_server()
    killed, deleted = (Sandbox.create(**server.options) for _ in range(2))
    server.crash()
    for sandbox in (killed, deleted):
        os.kill(server.agent_pid(sandbox.sandbox_id), signal.SIGKILL)
    eventually(lambda: not any(trace.startswith("/proc") for trace in server.traces()))
    folder = server.data_dir / f"sandboxes/{deleted.sandbox_id}-1"
    for cgroup in set(json.loads((folder / "machine.json").read_text())["cgroup"].values()):
        os.rmdir(cgroup)  # noqa: PTH106
    shutil.rmtree(folder)
    server.start()

    assert "killed on the host" in eventually(lambda: reason(server, killed))
    assert "files were removed" in reason(server, deleted)


def test_a_pooled_machine_that_died_is_not_handed_out(start_server):
    server = start_server(pool_size=2)
    eventually(lambda: len(list(server.data_dir.glob("sandboxes/*/pid"))) == 2)
    first = min(server.data_dir.glob("sandboxes/*/pid"), key=lambda path: path.stat().st_mtime_ns)
    os.kill(int(first.read_text()), signal.SIGKILL)
    eventually(
        lambda: not any(first.parent.name in t for t in server.traces() if t.startswith("/proc"))
    )
    assert Sandbox.create(**server.options).commands.run("echo alive").stdout == "alive\n"


def test_a_server_on_a_copy_of_the_data_folder_leaves_the_originals_alone(start_server):
    server = start_server(disk_mb=64)
    sandbox = Sandbox.create(**server.options)
    server.stop()
    copy = shutil.copytree(server.data_dir, server.data_dir.with_name("copy"), symlinks=True)
    Server(copy, pool_size=0).start().remove()
    server.start()
    assert sandbox.commands.run("echo alive").stdout == "alive\n"
