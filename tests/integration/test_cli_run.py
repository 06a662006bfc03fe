import os
import signal
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from tests import harness
from tests.integration.cli_support import complaint, output, sandlot, started, with_setup

SHORT_LEASE = with_setup("from sandlot.cli import lease; lease.THROWAWAY_SECONDS = 2")


@pytest.fixture(autouse=True)
def leaves_no_sandbox(server):
    before = set(server.running())
    yield
    assert set(server.running()) <= before


def test_streams_and_status_pass_through_exactly():
    data = os.urandom(3 << 20)
    script = r"cat; printf '\377\0' >&2; exit 42"
    result = sandlot("run", "sh", "-c", script, input=data, text=False)
    assert (result.returncode, result.stderr) == (42, b"\xff\0")
    assert result.stdout == data


@pytest.mark.parametrize("user", [["-u", "root"], ["-uroot", "--"]], ids=["shortcut", "typer"])
def test_options_end_at_the_command_which_no_shell_reads(user, tmp_path):
    (tmp_path / "env").write_text("A=file\nB=file\n")
    script = 'echo "$A $B $C $USER $PWD $(nproc)" "$@"'
    shown = output(
        *("run", "--env-file", tmp_path / "env", "-e", "B=flag", "--env=C", "--cwd=/tmp"),
        *("--cpus", "1", *user, "sh", "-c", script, "sh", "--help", "--", "$HOME *"),
        env=os.environ | {"C": "passed"},
    )
    assert shown == "file flag passed root /tmp 1 --help -- $HOME *\n"


def test_input_and_output_flow_while_the_command_runs():
    with started("run", "cat", stdin=PIPE, bufsize=0) as cli:
        for piece in (b"one", b"two"):
            cli.stdin.write(piece)
            assert cli.stdout.read(3) == piece
        cli.stdin.close()
        assert cli.wait(10) == 0


def test_a_command_may_end_without_reading_its_input():
    with Path("/dev/zero").open("rb") as endless:
        assert output("run", "head", "-c", "3", stdin=endless) == "\0\0\0"


def test_no_stdin_leaves_input_for_the_next_reader():
    script = ("sh", "-c", '"$@"; cat', "sh", *harness.SANDLOT)
    assert output("run", "-n", "wc", "-c", command=script, input="kept") == "0\nkept"


def test_closed_streams_are_treated_as_empty():
    script = ("sh", "-c", '"$@" <&- >&-', "sh", *harness.SANDLOT)
    assert output("run", "sh", "-c", "cat; echo lost", command=script) == ""


def test_memory_stays_flat_behind_a_slow_reader_and_a_closed_pipe_ends_it_quietly():
    with started("run", "yes") as cli:
        for _ in range(150):
            cli.stdout.read(1 << 20)
        time.sleep(0.3)
        peak = Path(f"/proc/{cli.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        assert int(peak) < 80 << 10
        cli.stdout.close()
        assert (cli.wait(5), cli.stderr.read()) == (141, b"")


def test_output_that_cannot_be_written_is_a_failure():
    with Path("/dev/full").open("wb") as full:
        result = sandlot("run", "echo", "hello", stdout=full)
    assert result.returncode == 125
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["no-such\x1b[2J"], 127, r"cannot run 'no-such\x1b[2J'"),
        (["/etc/passwd"], 126, "permission denied"),
        (["--timeout=0.2", "sleep", "30"], 124, "--timeout"),
        (["--memory=64M", "python3", "-c", "b'x' * (1 << 28)"], 137, "out of memory"),
        (["-t", "nothing", "true"], 125, "template 'nothing' does not exist"),
        (["--memory=1", "true"], 125, "--memory must be from 64"),
        (["--user=nobody-here", "true"], 125, "--user"),
        (["--timeout=soon", "true"], 125, "See `sandlot run --help`"),
    ],
)
def test_each_failure_has_its_status_and_a_short_message(arguments, status, words):
    assert words in complaint(sandlot("run", *arguments), status)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGRTMIN + 1])
def test_death_by_a_signal_is_128_plus_its_number(number):
    result = sandlot("run", "sh", "-c", f"kill -{int(number)} $$")
    assert (result.returncode, result.stderr) == (128 + number, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_command(number):
    script = f"trap 'echo caught; exit 7' {number.name[3:]}; echo ready; sleep 60 & wait"
    with started("run", "sh", "-c", script) as cli:
        cli.stdout.readline()
        cli.send_signal(number)
        assert cli.communicate(timeout=10) == (b"caught\n", b"")
        assert cli.returncode == 7


def test_a_second_interrupt_kills_a_command_that_ignored_the_first():
    script = "trap 'echo no' INT; echo ready; while :; do sleep 60 & wait; done"
    with started("run", "sh", "-c", script) as cli:
        cli.stdout.readline()
        cli.send_signal(signal.SIGINT)
        assert cli.stdout.readline() == b"no\n"
        time.sleep(0.2)
        cli.send_signal(signal.SIGINT)
        assert cli.wait(10) == 137


def test_sigterm_ends_it_even_when_nobody_reads_its_output():
    with started("run", "yes") as cli:
        cli.stdout.readline()
        time.sleep(0.2)
        cli.terminate()
        assert cli.wait(10) == 143


def test_a_signal_during_create_still_removes_the_sandbox():
    interrupt_before_the_reply = """
import os, time, sandlot
create = sandlot.Sandbox.create
def slow(*arguments, **options):
    sandbox = create(*arguments, **options)
    os.kill(os.getpid(), 15)
    time.sleep(0.2)
    return sandbox
sandlot.Sandbox.create = slow
"""
    result = sandlot("run", "true", command=with_setup(interrupt_before_the_reply))
    assert (result.returncode, result.stderr) == (143, "")


def test_the_sandbox_outlasts_its_lease_only_while_the_cli_lives(server):
    before = set(server.running())
    with started("run", "sh", "-c", "sleep 3; echo alive; sleep 60", command=SHORT_LEASE) as cli:
        assert cli.stdout.readline() == b"alive\n"
        cli.kill()
    harness.eventually(lambda: set(server.running()) <= before, 5)


def test_copy_brings_a_folder_and_starts_there(tmp_path):
    (tmp_path / "app/cache").mkdir(parents=True)
    (tmp_path / "app/a.log").touch()
    (tmp_path / "app/go").write_text("#!/bin/sh\npwd; ls")
    (tmp_path / "app/go").chmod(0o755)
    arguments = ("run", "--copy", ".", "--ignore", "cache/", "--ignore", "*.log", "./go")
    assert output(*arguments, cwd=tmp_path / "app") == "/home/user/app\ngo\n"


def test_shell_reads_a_piped_script():
    result = sandlot("shell", "-e", "A=1", input="echo $A; exit 3\n")
    assert (result.returncode, result.stdout, result.stderr) == (3, "1\n", "")


def test_run_imports_nothing_slow_that_it_does_not_need():
    command = (sys.executable, "-X", "importtime", "-m", "sandlot")
    report = sandlot("run", "-e", "A=1", "true", command=command).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "sandlot.cli.session" in imported
    assert not imported & {"typer", "pydantic", "rich", "asyncio", "dotenv", "sandlot.server"}
