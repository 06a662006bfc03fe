"""What our SDK has beyond E2B's."""

import asyncio
import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import sandlot
from sandlot import AsyncSandbox, ChangeKind, FileChange, FileType, PtySize, Sandbox, Sandlot
from tests.harness import eventually


@pytest.fixture
def sandbox(server):
    with Sandbox.create() as sandbox:
        yield sandbox


def test_a_list_of_arguments_meets_no_shell(ours):
    awkward = ["$(touch hit)", "a b", "'\"", "*", "", "\n"]
    assert ours.sh(["printf", "[%s]", *awkward]) == "".join(f"[{each}]" for each in awkward)
    assert not ours.files.exists("hit")
    with pytest.raises(sandlot.InvalidArgumentException, match="cannot run 'nothing'"):
        ours.sh(["nothing"])


def test_output_comes_as_bytes_on_request(ours):
    pieces = []
    with pytest.raises(sandlot.CommandExitException) as caught:
        ours.sh(r"printf '\xff\0'; printf '\xfe' >&2; exit 3", text=False, on_stdout=pieces.append)
    assert (caught.value.stdout, caught.value.stderr, pieces) == (b"\xff\0", b"\xfe", [b"\xff\0"])


def test_a_signal_reaches_a_command(ours):
    handle = ours.commands.run("trap 'exit 9' INT; touch up; sleep 100", background=True)
    eventually(lambda: ours.files.exists("up"))
    assert ours.commands.send_signal(handle.pid, signal.SIGINT)
    with pytest.raises(sandlot.CommandExitException):
        handle.wait()
    assert (handle.exit_code, handle.send_signal("SIGTERM")) == (9, False)


def test_a_terminal_can_run_a_program_of_its_own(ours):
    assert ours.terminal(cols=99, rows=7, cmd=["stty", "size"]).until(b"\r\n") == b"7 99"


def test_resize_changes_and_logs(ours):
    ours.resize(cpu_count=1, memory_mb=256)
    assert (ours.sh("nproc"), ours.get_info().memory_mb) == ("1\n", 256)
    ours.sh("mkdir new; rm .profile; echo >> .bashrc")
    assert ours.files.changes("~") == [
        FileChange("/home/user/.bashrc", ChangeKind.CHANGED, FileType.FILE),
        FileChange("/home/user/.profile", ChangeKind.DELETED, FileType.FILE),
        FileChange("/home/user/new", ChangeKind.ADDED, FileType.DIR),
    ]
    assert ours.get_logs()[0].message.startswith("created from base")
    assert ours.get_logs(start=datetime.now(UTC) + timedelta(seconds=5)) == []


def test_any_name_can_be_written_among_many(ours):
    names = ["a%22b", 'q"', "back\\slash", "new\nline", "é ", *map(str, range(1200))]
    written = ours.files.write_files([{"path": f"d/{name}", "data": name} for name in names])
    assert [each.name for each in written] == names
    assert [ours.files.read(f"d/{name}") for name in names[:6]] == names[:6]


@pytest.mark.parametrize(
    ("call", "kind", "code", "operation"),
    [
        (lambda s: s.files.read("nothing"), "FileNotFound", "file_not_found", "files.read"),
        (lambda s: s.commands.run("exit 1"), "CommandExit", "command_failed", "commands.run"),
        (
            lambda s: s.commands.run("sleep 9", timeout=0.05),
            "Timeout",
            "deadline_exceeded",
            "commands.run",
        ),
        (
            lambda s: s.commands.run("true", user="x"),
            "Authentication",
            "unauthenticated",
            "commands.run",
        ),
        (lambda s: s.commands.connect(9999), "NotFound", "not_found", "commands.connect"),
        (
            lambda s: s.get_info(api_key="wrong"),
            "Authentication",
            "unauthenticated",
            "Sandbox.get_info",
        ),
        (
            lambda s: s.resize(cpu_count=9999),
            "InvalidArgument",
            "invalid_argument",
            "Sandbox.resize",
        ),
        (lambda s: s.git.status("/"), "CommandExit", "command_failed", "git.status"),
        (
            lambda s: s.kill() and s.files.list("/"),
            "SandboxNotRunning",
            "sandbox_not_running",
            "files.list",
        ),
        (
            lambda s: s.kill() and s.get_info(),
            "SandboxNotFound",
            "sandbox_not_found",
            "Sandbox.get_info",
        ),
    ],
)
def test_an_error_has_its_code_operation_sandbox_and_hint(sandbox, call, kind, code, operation):
    with pytest.raises(sandlot.SandlotException) as caught:
        call(sandbox)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert type(error).__name__ == f"{kind}Exception"
        assert (error.code, error.operation, error.sandbox_id) == (
            code,
            operation,
            sandbox.sandbox_id,
        )
        assert error.hint != sandlot.SandlotException.hint
        assert str(error) == str(caught.value)


def test_bad_arguments_are_refused_by_name(sandbox):
    commands, files = sandbox.commands, sandbox.files
    calls = [
        lambda: commands.run([]),
        lambda: commands.run(["ls", 1]),
        lambda: commands.run(["ls"], shell=["sh", "-c"]),
        lambda: commands.run("true", envs={"A": 1}),
        lambda: commands.run("\udc80"),
        lambda: commands.run("true", user="\udc80"),
        lambda: commands.run("true", user="root:user"),
        lambda: commands.run("true", timeout=-1),
        lambda: commands.run("true", timeout=float("nan")),
        lambda: commands.run("true", request_timeout="soon"),
        lambda: commands.kill(-1),
        lambda: commands.send_signal(1, "SIGSEGV"),
        lambda: commands.send_stdin(1, 5),
        lambda: commands.stream_input(1, "one piece"),
        lambda: sandbox.pty.create(PtySize(-1, 1)),
        lambda: files.read("\udc80"),
        lambda: files.read("f", format="json"),
        lambda: files.write("f", 5),
        lambda: files.write("f", [5]),
        lambda: files.write("f", {"a": 1}),
        lambda: commands.run("true", envs=["A=1"]),
        lambda: files.write("f", "", metadata={"a": "b\r\nx-access-token: c"}),
        lambda: sandbox.get_info(headers={"a\r\nb": "c"}),
        lambda: sandbox.get_info(retries=-1),
        lambda: sandbox.set_timeout(float("inf")),
        lambda: Sandbox.kill(""),
        lambda: Sandbox.create(idempotency_key="a\nb"),
        lambda: Sandbox.create(metadata={"a": object()}),
        lambda: Sandbox.create(lifecycle={"on_timeout": "nap"}),
        lambda: Sandbox.create(lifecycle={"on_timeout": {"action": "kill", "keep_memory": True}}),
        lambda: Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "memory": False}}),
        lambda: Sandbox.create(lifecycle={"auto_resume": True}),
        lambda: Sandbox.create(lifecycle={"paused_retention": True}),
        lambda: Sandbox.create(volume_mounts=["data"]),
        lambda: Sandbox.create(volume_mounts={"/data": {"volume": "data", "readonly": True}}),
        lambda: sandbox.pause(mode="disk"),
        lambda: sandbox.pause(False, mode="full"),
        lambda: sandbox.connect(on_resume="restart"),
        lambda: sandbox.connect(on_resume={"memory": 512}),
        lambda: sandbox.connect(on_resume={"cpu_count": 0}),
        lambda: sandbox.set_paused_retention("1d"),
        lambda: sandbox.fork(count=0),
        lambda: sandbox.create_snapshot(mode="disk"),
        lambda: sandbox.rollback(None),
        lambda: Sandbox.delete_snapshot(".."),
    ]
    for call in calls:
        with pytest.raises(sandlot.InvalidArgumentException) as caught:
            call()
        assert caught.value.operation
    assert not files.exists("f")
    with pytest.raises(TypeError, match="'time_out'"):
        Sandbox.create(time_out=5)


@pytest.mark.parametrize(
    "option",
    [
        {"mcp": {}},
        {"debug": True},
        {"iam": {"tokens": {}}},
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(server, option):
    with pytest.raises(sandlot.UnsupportedException):
        Sandbox.create(**option)


async def test_calls_work_by_id_and_clients_keep_to_their_own_servers(server, start_server):
    other = start_server()
    here, there = Sandlot(), sandlot.E2B(api_url=other.url, api_key=other.key)
    with here.Sandbox.create() as near:
        far = await there.AsyncSandbox.create()
        assert isinstance(far, AsyncSandbox)
        assert [info.sandbox_id async for info in there.AsyncSandbox.list()] == [far.sandbox_id]
        assert not Sandbox.kill(far.sandbox_id)
        assert not there.Sandbox.kill(sandbox_id=near.sandbox_id)
        there.Sandbox.resize(far.sandbox_id, memory_mb=100)
        assert (await AsyncSandbox.get_info(far)).memory_mb == 100
        assert there.Sandbox.connect(far.sandbox_id).commands.run("echo far").stdout == "far\n"
        assert await there.AsyncSandbox.kill(far.sandbox_id)


def test_connect_goes_on_from_exactly_what_was_received(sandbox):
    handle = sandbox.commands.run("seq 200000", background=True)
    first, _, _ = next(iter(handle))
    handle.disconnect()
    assert list(handle) == []
    rest = sandbox.commands.connect(handle.pid).wait().stdout
    assert first + rest == "".join(f"{n}\n" for n in range(1, 200001))


def test_a_command_whose_handle_is_dropped_is_not_held_up(sandbox):
    sandbox.commands.run("head -c 30M /dev/zero; touch done", background=True)
    gc.collect()
    eventually(lambda: sandbox.files.exists("done"))


def test_a_quiet_command_outlasts_the_request_and_stall_timeouts(server):
    policy = sandlot.RetryPolicy(retries=1, stall_timeout=1.5)
    with Sandbox.create(request_timeout=1, retries=policy) as sandbox:
        assert sandbox.commands.run("sleep 2; echo woke").stdout == "woke\n"


async def test_a_cancelled_wait_can_be_made_again(server):
    async with await AsyncSandbox.create() as sandbox:
        handle = await sandbox.commands.run("read; echo late", background=True, stdin=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle.wait(), 0.05)
        await handle.send_stdin("\n")
        assert (await handle.wait()).stdout == "late\n"


async def test_a_watch_ends_at_its_timeout_and_when_a_handler_stops_it(server):
    async with await AsyncSandbox.create() as sandbox:
        exits, seen = asyncio.Queue(), []
        await sandbox.files.watch_dir(".", seen.append, exits.put, timeout=0.1)
        assert isinstance(await exits.get(), sandlot.TimeoutException)

        async def once(event):
            seen.append(event.name)
            await watch.stop()

        watch = await sandbox.files.watch_dir(".", once, exits.put)
        await sandbox.commands.run("mkdir a b")
        assert (await exits.get(), seen) == (None, ["a"])


async def test_a_command_is_not_held_up_by_a_cancelled_run_or_a_program_that_has_ended(sandbox):
    script = "until [ -e go ]; do sleep 0.05; done; head -c 20M /dev/zero; touch done-$$"
    shared = await AsyncSandbox.connect(sandbox.sandbox_id)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(shared.commands.run(script), 0.3)
    program = "import sys, sandlot; sandbox = sandlot.Sandbox.connect(sys.argv[1]); "
    program += "kept = sandbox.commands.run(sys.argv[2], background=True)"
    await asyncio.to_thread(
        subprocess.check_call, [sys.executable, "-c", program, sandbox.sandbox_id, script]
    )
    sandbox.files.write("go", "")
    eventually(lambda: sum(each.name.startswith("done") for each in sandbox.files.list(".")) == 2)


def test_a_subclass_is_initialised_and_a_sandbox_can_be_copied(server):
    class Counting(Sandbox):
        def __init__(self, **options):
            super().__init__(**options)
            self.count = 7

    with Counting.create() as sandbox:
        assert Counting.connect(sandbox.sandbox_id).count == copy.copy(sandbox).count == 7
    with pytest.raises(TypeError, match=r"use Sandbox\.create"):
        Sandbox(timeout=5)


def test_a_sandboxes_key_does_not_follow_a_call_to_another_server(sandbox, monkeypatch):
    monkeypatch.delenv("SANDLOT_API_KEY")
    with pytest.raises(sandlot.ConfigurationException, match="no API key"):
        sandbox.get_info(api_url="http://127.0.0.1:1")


def test_a_watch_that_is_stopped_as_its_loop_ends_is_removed(server, sandbox):
    def watches():
        descriptors = Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/fd").iterdir()
        return sum("inotify" in os.path.realpath(each) for each in descriptors)

    async def watch_briefly():
        shared = await AsyncSandbox.connect(sandbox.sandbox_id)
        async with await shared.files.watch_dir(".", print):
            assert watches() == 1

    asyncio.run(watch_briefly())
    eventually(lambda: watches() == 0)
