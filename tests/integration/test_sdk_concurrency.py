"""Our SDK across threads, event loops, forks, cancellation and Ctrl-C."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from sandlot import AsyncSandbox, Sandbox, SandboxException
from tests.harness import eventually


@pytest.fixture
def sandbox(server):
    with Sandbox.create() as sandbox:
        yield sandbox


def round_trips(sandbox, name):
    for n in range(10):
        sandbox.files.write(name, f"{name} {n}")
        assert sandbox.commands.run(["cat", name]).stdout == f"{name} {n}"


async def async_round_trips(sandbox, name):
    for n in range(10):
        await sandbox.files.write(name, f"{name} {n}")
        assert (await sandbox.commands.run(["cat", name])).stdout == f"{name} {n}"


def test_one_sandbox_serves_many_threads_and_loops(sandbox):
    shared = asyncio.run(AsyncSandbox.connect(sandbox.sandbox_id))  # that loop is closed now
    with ThreadPoolExecutor(12) as threads:
        jobs = [threads.submit(round_trips, sandbox, f"t{n}") for n in range(8)]
        for n, run in enumerate([asyncio.run, uvloop.run] * 2):
            jobs.append(threads.submit(run, async_round_trips(shared, f"a{n}")))
        for job in jobs:
            job.result()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_and_their_parent_all_go_on(sandbox):
    shared = asyncio.run(AsyncSandbox.connect(sandbox.sandbox_id))
    handle = sandbox.commands.run("echo before; read; echo after", background=True, stdin=True)
    assert next(iter(handle))[0] == "before\n"
    round_trips(sandbox, "warm")

    def child(name):
        round_trips(sandbox, name)
        asyncio.run(async_round_trips(shared, name))
        assert handle.wait().stdout == "before\nafter\n"

    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=child, args=(f"c{n}",), daemon=True) for n in range(3)]
    for each in children:
        each.start()
    round_trips(sandbox, "parent")
    handle.send_stdin("\n")
    assert handle.wait().stdout == "before\nafter\n"
    for each in children:
        each.join(30)
    assert [each.exitcode for each in children] == [0, 0, 0]


async def test_a_call_cancelled_at_any_point_spoils_no_other(sandbox):
    shared = await AsyncSandbox.connect(sandbox.sandbox_id)
    for turns in range(25):
        task = asyncio.create_task(shared.commands.run("echo stale; seq 100000"))
        for _ in range(turns):
            await asyncio.sleep(0.0002 * turns)
        task.cancel()
        await asyncio.wait([task])
        assert (await shared.commands.run(["echo", str(turns)])).stdout == f"{turns}\n"
    await asyncio.sleep(0.05)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("attempt", range(4))  # it is a race with the next connection's number
def test_disconnect_wakes_a_thread_that_is_waiting(sandbox, attempt):
    handle = sandbox.commands.run("echo up; sleep 100", background=True)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(handle.wait)
        eventually(lambda: handle.stdout)
        handle.disconnect()
        with pytest.raises(SandboxException, match="disconnected"):
            waiting.result(10)
    assert handle.kill()


def test_ctrl_c_interrupts_a_command_and_the_block_removes_its_sandbox(server):
    program = """
from sandlot import Sandbox
with Sandbox.create() as sandbox:
    sandbox.commands.run("echo; sleep 100", on_stdout=lambda _: print(sandbox.sandbox_id))
"""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program],
        stdout=pipe,
        stderr=pipe,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        sandbox_id = process.stdout.readline().strip()
        assert sandbox_id in server.running()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=8)[1].endswith("KeyboardInterrupt\n")
    assert sandbox_id not in server.running()
