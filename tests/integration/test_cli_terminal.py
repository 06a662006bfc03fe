import os
import signal
import termios
from subprocess import PIPE

import pytest

from sandlot import Sandbox
from tests import harness
from tests.integration.cli_support import in_terminal, output, with_setup

PROMPT = "$ "


@pytest.fixture(autouse=True)
def shared(server):
    pass


def test_a_shell_is_raw_follows_resizes_takes_ctrl_c_and_restores_the_terminal(server):
    before = set(server.running())
    with in_terminal("shell") as terminal:
        terminal.expect(PROMPT)
        assert not terminal.modes()[3] & (termios.ICANON | termios.ECHO | termios.ISIG)
        terminal.type("stty size\r")
        terminal.expect("24 80")

        terminal.type("""sh -c 'trap "stty size; exit" WINCH; echo $((6*7)); sleep 60 & wait'\r""")
        terminal.expect("42\r")
        terminal.resize(50, 132)
        terminal.expect("50 132")

        terminal.type("sh -c 'echo $((6*9)); exec sleep 60'\r")
        terminal.expect("54\r")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        terminal.type("exit\r")
        assert terminal.process.wait(10) == 130
        assert terminal.modes() == terminal.modes_at_first
    assert set(server.running()) <= before


def test_sigterm_ends_a_shell_and_restores_the_terminal(server):
    before = set(server.running())
    with in_terminal("shell") as terminal:
        terminal.expect(PROMPT)
        # Bash misses a hangup that comes between its prompt and its wait for input.
        [sandbox_id] = set(server.running()) - before
        sandbox = Sandbox.connect(sandbox_id, **server.options)
        [shell] = sandbox.commands.list()
        asking = f"cut -d' ' -f3 /proc/{shell.pid}/stat"
        harness.eventually(lambda: sandbox.commands.run(asking).stdout == "S\n")
        terminal.process.terminate()
        assert terminal.process.wait(10) == 128 + signal.SIGHUP
        assert terminal.modes() == terminal.modes_at_first
    assert set(server.running()) <= before


def test_closing_the_window_removes_the_sandbox_of_a_command_that_ignores_it(server):
    before = set(server.running())
    with in_terminal("run", "sh", "-c", "trap '' HUP; echo ready; sleep 60") as terminal:
        terminal.expect("ready")
        terminal.hang_up()
        assert terminal.process.wait(10) == 128 + signal.SIGHUP
    assert set(server.running()) <= before


def test_connect_leaves_the_sandbox_running(sandbox):
    with in_terminal("sandbox", "connect", sandbox.sandbox_id) as terminal:
        terminal.expect(PROMPT)
        terminal.type("echo saved > note\r\x04")
        assert terminal.process.wait(10) == 0
    assert sandbox.files.read("note") == "saved\n"


def test_the_terminal_is_restored_when_the_sandbox_dies(sandbox):
    with in_terminal("sandbox", "connect", sandbox.sandbox_id) as terminal:
        terminal.expect(PROMPT)
        sandbox.kill()
        assert "\x1b[?25h" in terminal.expect("sandlot: ")
        assert terminal.process.wait(10) == 125
        assert terminal.modes() == terminal.modes_at_first


def test_there_is_no_terminal_when_stdout_is_a_pipe_and_ctrl_c_is_forwarded():
    with in_terminal("run", "sh", "-c", "tty; exec sleep 60", stdout=PIPE) as terminal:
        assert terminal.process.stdout.readline() == b"not a tty\n"
        assert terminal.modes() == terminal.modes_at_first
        terminal.type("\x03")
        assert terminal.process.wait(10) == 130


def test_a_forced_terminal_passes_on_the_end_of_piped_input():
    assert output("run", "--tty", "sh", "-c", "tty; wc -c", input="abc").endswith("3\n")


def test_a_background_job_is_not_stopped_for_the_terminal():
    job = ("bash", "-mc", '"$@" & wait $!; echo status $?', "bash", *harness.SANDLOT)
    with in_terminal("run", "sleep", "0.3", command=job) as terminal:
        terminal.expect("status 0")


def test_a_slow_copy_shows_progress_on_a_terminal(sandbox):
    eager = with_setup("from sandlot.cli import progress; progress._QUIET_SECONDS = 0")
    command = ("sh", "-c", '(head -c 2097152 /dev/zero; read x) | "$@"', "sh", *eager)
    target, variables = f"{sandbox.sandbox_id}:big", os.environ | {"TERM": "xterm"}
    with in_terminal("sandbox", "cp", "-", target, command=command, env=variables) as terminal:
        terminal.expect("2 MiB")
        terminal.type("\n")
        assert terminal.process.wait(10) == 0
