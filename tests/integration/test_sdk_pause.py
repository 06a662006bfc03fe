"""Pausing and resuming through our SDK, and what its handles do meanwhile."""

import asyncio
import os
import signal
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import sandlot
from sandlot import AsyncSandbox, Sandbox, SandboxQuery, SandboxState
from tests.harness import eventually

WAKING = {"on_timeout": "pause", "auto_resume": True}
TWO_LINES = "echo before; read; echo after"


@contextmanager
def refused_as_paused(kind=sandlot.SandboxNotRunningException):
    began = time.monotonic()
    with pytest.raises(kind) as caught:
        yield
    assert (caught.value.code, "connect()" in caught.value.hint) == ("sandbox_paused", True)
    assert time.monotonic() - began < 3


def test_a_paused_sandbox_says_so_until_it_is_resumed(ours):
    handle = ours.commands.run(TWO_LINES, background=True, stdin=True)
    assert [ours.pause(), ours.beta_pause()] == [True, False]
    info = ours.get_info()
    assert (info.state, info.pause_mode, ours.is_running()) == (SandboxState.PAUSED, "full", False)
    for call in (lambda: ours.sh("true"), lambda: ours.files.read("f"), ours.commands.list):
        with refused_as_paused():
            call()
    with refused_as_paused(sandlot.SandboxNotFoundException):
        ours.set_timeout(60)
    with refused_as_paused(sandlot.SandboxException):
        ours.create_snapshot()

    ours.pause(hibernate=True)
    assert ours.get_info().pause_state == "hibernated"
    Sandbox.connect(ours.sandbox_id)
    handle.send_stdin("\n")
    assert handle.wait().stdout == "before\nafter\n"
    assert ours.get_info().pause_state is None


def test_a_wait_that_a_pause_ended_can_be_made_again(server):
    with Sandbox.create(request_timeout=1) as sandbox:
        handle = sandbox.commands.run(TWO_LINES, background=True, stdin=True)
        sandbox.pause(request_timeout=60)
        with refused_as_paused():
            handle.wait()
        time.sleep(1.1)
        sandbox.connect(request_timeout=60)
        handle.send_stdin("\n")
        assert handle.wait().stdout == "before\nafter\n"


async def test_handles_and_watches_do_not_wake_it_and_output_goes_on_once_it_is_woken(server):
    async with await AsyncSandbox.create(lifecycle=WAKING) as sandbox:
        lines, exits = asyncio.Queue(), asyncio.Queue()
        script = "echo before; until [ -e go ]; do sleep 0.05; done; echo after"
        handle = await sandbox.commands.run(script, background=True, on_stdout=lines.put)
        await sandbox.files.watch_dir(".", print, exits.put)
        assert await lines.get() == "before\n"

        await sandbox.pause()
        with refused_as_paused():
            await handle.wait()
        assert (await exits.get()).code == "sandbox_paused"
        await asyncio.sleep(0.3)  # for the watch's farewell
        assert not await sandbox.is_running()
        assert (await sandbox.get_info()).state is SandboxState.PAUSED

        await sandbox.files.write("go", "")
        assert await asyncio.wait_for(lines.get(), 10) == "after\n"
        assert (await handle.wait()).stdout == "before\nafter\n"


async def test_input_that_nothing_reads_does_not_wake_it(server):
    async with await AsyncSandbox.create(lifecycle=WAKING) as sandbox:
        reading = asyncio.Event()
        handle = await sandbox.commands.run(
            "head -c 1; sleep 600", background=True, stdin=True, on_stdout=lambda _: reading.set()
        )
        sending = asyncio.create_task(handle.send_stdin(bytes(1 << 20)))
        await reading.wait()
        await sandbox.pause()
        with refused_as_paused():
            await asyncio.wait_for(sending, 3)


def test_a_strict_pause_leaves_a_sandbox_that_does_not_answer_running(server):
    with Sandbox.create() as sandbox:
        os.kill(server.agent_pid(sandbox.sandbox_id), signal.SIGSTOP)
        with pytest.raises(sandlot.ServiceBusyException, match="does not answer"):
            sandbox.pause(strict=True)
        assert sandbox.get_info().state is SandboxState.RUNNING


def test_a_sync_handle_does_not_wake_it_either(server):
    with Sandbox.create(lifecycle=WAKING) as sandbox:
        handle = sandbox.commands.run(TWO_LINES, background=True, stdin=True)
        sandbox.pause()
        with refused_as_paused():
            handle.wait()
        handle.disconnect()
        assert sandbox.get_info().state is SandboxState.PAUSED
        assert sandbox.commands.connect(handle.pid).pid == handle.pid


@pytest.mark.parametrize(
    ("pause", "action"), [({"keep_memory": False}, "restore"), ({"mode": "full"}, "reboot")]
)
def test_without_its_memory_it_keeps_only_its_files(server, pause, action):
    with Sandbox.create(cpu_count=2, memory_mb=256) as sandbox:
        sandbox.files.write("kept", "yes")
        sandbox.commands.run("sleep 600", background=True).disconnect()
        assert Sandbox.pause(sandbox.sandbox_id, **pause)
        sandbox.connect(on_resume={"action": action, "cpu_count": 1, "memory_mb": 384})
        assert (sandbox.files.read("kept"), sandbox.commands.list()) == ("yes", [])
        assert (sandbox.get_info().cpu_count, sandbox.get_info().memory_mb) == (1, 384)


def test_it_pauses_at_its_timeout_and_is_kept_for_its_retention(server):
    mark = {"mark": uuid.uuid4().hex}
    on_timeout = {"action": "pause", "mode": "filesystem"}
    lifecycle = {"on_timeout": on_timeout, "paused_retention": 7200}
    with (
        Sandbox.beta_create(None, 1, True, mark) as old_style,
        Sandbox.create(timeout=1, metadata=mark, lifecycle=lifecycle) as sandbox,
    ):
        query = SandboxQuery(mark, [SandboxState.PAUSED])
        eventually(lambda: len([*Sandbox.list(query)]) == 2)
        assert old_style.get_info().pause_mode == "full"
        info = sandbox.get_info()
        assert (info.pause_mode, info.lifecycle["paused_retention"]) == ("filesystem", 7200)
        assert 7100 < (info.paused_expires_at - datetime.now(UTC)).total_seconds() <= 7200
        Sandbox.set_paused_retention(sandbox.sandbox_id, None)
        assert sandbox.get_info().paused_expires_at is None
        with pytest.raises(sandlot.InvalidArgumentException):
            sandbox.set_paused_retention(-1)
    assert [*Sandbox.list(SandboxQuery(mark))] == []
