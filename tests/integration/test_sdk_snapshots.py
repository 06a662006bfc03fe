"""Snapshots, forks and rollbacks through our SDK."""

import asyncio
import uuid
from contextlib import ExitStack

import pytest

import sandlot
from sandlot import AsyncSandbox, RetryPolicy, Sandbox

COUNTER = "n=0; while read; do echo $((n += 1)); done"


@pytest.fixture
def source(server):
    with Sandbox.create(memory_mb=256) as sandbox:
        yield sandbox
    for each in Sandbox.list_snapshots(sandbox.sandbox_id):
        Sandbox.delete_snapshot(each)


def counted(sandbox, pid):
    """The counter's next number."""
    handle = sandbox.commands.connect(pid)
    handle.send_stdin("\n")
    line, _, _ = next(iter(handle))
    handle.disconnect()
    return int(line)


def start_counter(sandbox):
    handle = sandbox.commands.run(COUNTER, background=True, stdin=True, timeout=0)
    handle.disconnect()
    return handle.pid


def test_a_snapshot_is_listed_started_from_and_deleted(source):
    name, pid = f"s{uuid.uuid4().hex[:8]}", start_counter(source)
    source.files.write("note", "then")
    assert counted(source, pid) == 1
    full = source.create_snapshot(name)
    files = Sandbox.create_snapshot(source.sandbox_id, mode="filesystem")
    source.files.write("note", "now")
    assert (full.names, full.sandbox_id) == ([full.snapshot_id], source.sandbox_id)
    assert (full.mode, files.mode, full.memory_mb) == ("full", "filesystem", 256)

    pages = source.list_snapshots(limit=1)
    assert (pages.next_items(), pages.has_next, [*pages]) == ([files], True, [full])
    assert [*Sandbox.list_snapshots(name=name)] == [full]
    with Sandbox.create(name) as warm, Sandbox.create(files.snapshot_id) as cold:
        assert (warm.files.read("note"), counted(warm, pid)) == ("then", 2)
        assert (cold.files.read("note"), cold.commands.list()) == ("then", [])
    assert [Sandbox.delete_snapshot(full.snapshot_id) for _ in range(2)] == [True, False]
    with pytest.raises(sandlot.TemplateNotFoundException):
        Sandbox.create(name)


def test_forks_go_their_own_ways(source):
    class Mine(Sandbox):
        pass

    pid = start_counter(source)
    assert counted(source, pid) == 1
    with ExitStack() as stack:
        first, second = map(stack.enter_context, Mine.fork(source.sandbox_id, count=2))
        (cold,) = map(stack.enter_context, source.fork(60, mode="filesystem"))
        assert [counted(each, pid) for each in (first, first, second, source)] == [2, 3, 2, 2]
        assert (type(first), cold.commands.list()) == (Mine, [])
        lives = [each.get_info() for each in (first, cold)]
        assert [round((x.end_at - x.started_at).total_seconds(), -1) for x in lives] == [300, 60]


def test_a_fork_that_cannot_start_is_an_error_among_the_results(start_server):
    server = start_server(max_sandboxes=2)
    with Sandbox.create(api_url=server.url, api_key=server.key) as source:
        results = source.fork(count=2, mode="filesystem")
        assert {type(each) for each in results} == {Sandbox, sandlot.RateLimitException}


def test_a_rollback_is_in_place_even_of_a_paused_sandbox(source):
    pid = start_counter(source)
    snapshot = source.create_snapshot()
    source.files.write("later", "")
    assert [counted(source, pid), counted(source, pid)] == [1, 2]
    source.rollback(snapshot)
    assert (source.files.exists("later"), counted(source, pid)) == (False, 1)

    with pytest.raises(sandlot.NotFoundException, match="missing") as caught:
        source.rollback("missing")
    assert not isinstance(caught.value, sandlot.SandboxNotFoundException)
    source.pause()
    Sandbox.rollback(source.sandbox_id, snapshot.snapshot_id)
    assert counted(source, pid) == 1


def test_a_terminal_a_watch_and_a_handle_go_through_a_snapshot(ours):
    terminal, watch = ours.terminal(), ours.watch(".")
    handle = ours.commands.run("echo before; read; echo after", background=True, stdin=True)
    terminal.type(b"kept=ye; mkdir a\n")
    watch.until("create", "a")
    Sandbox.delete_snapshot(ours.create_snapshot())
    terminal.type(b"mkdir b; echo ${kept}s\n")
    terminal.until(b"yes")
    assert watch.until("create", "b") == [("create", "a"), ("create", "b")]
    watch.stop()
    handle.send_stdin("\n")
    assert handle.wait().stdout == "before\nafter\n"


async def test_commands_go_through_more_interruptions_than_they_have_retries(source):
    sandbox = await AsyncSandbox.connect(source.sandbox_id, retries=RetryPolicy(retries=1))
    flowing = asyncio.Event()
    script = "n=0; until [ -e stop ]; do seq $((n + 1)) $((n += 2000)); sleep 0.01; done"
    busy = asyncio.create_task(sandbox.commands.run(script, on_stdout=lambda _: flowing.set()))
    quiet = await sandbox.commands.run("read; echo done", background=True, stdin=True)
    await flowing.wait()
    for _ in range(2):
        await sandbox.create_snapshot()
        await asyncio.sleep(0.3)  # so that the next cuts new connections
    (fork,) = await sandbox.fork()
    await fork.kill()
    await sandbox.files.write("stop", "")
    await quiet.send_stdin("\n")
    lines = (await busy).stdout.split()
    assert lines == [str(n) for n in range(1, len(lines) + 1)]
    assert len(lines) % 2000 == 0
    assert (await quiet.wait()).stdout == "done\n"
