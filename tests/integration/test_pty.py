"""Terminals, through each SDK. A terminal echoes, so no awaited text appears in what is typed."""

import pytest
from e2b import PtySize

from tests.harness import eventually
from tests.integration.either import (
    CommandExitException,
    NotFoundException,
    SandboxException,
    TimeoutException,
)
from tests.integration.raw import output, shell


def ask(terminal, text):
    """The shell's expansion of `text`."""
    terminal.type(f"printf '%s[%s]%s' A \"{text}\" Z\n".encode())
    terminal.until(b"A[")
    return terminal.until(b"]Z").decode()


def sleepers(box):
    return int(box.sh("pgrep -cx sleep || true"))


def test_a_terminal_runs_a_shell_that_owns_it(box):
    terminal = box.terminal()
    assert (
        ask(terminal, "$(tty) $(stat -c %U $(tty)) $TERM €") == "/dev/pts/0 user xterm-256color €"
    )
    assert ask(terminal, "$(echo controlling 2>&1 >/dev/tty; echo $?)") == "0"


def test_a_terminal_takes_a_user_cwd_and_variables(box):
    terminal = box.terminal(user="root", cwd="/tmp", envs={"A": "b"})
    assert ask(terminal, "$(id -un) $PWD $A") == "root /tmp b"


def test_the_shells_exit_code_comes_back(box):
    terminal = box.terminal()
    terminal.type(b"exit 4\n")
    with pytest.raises(CommandExitException) as caught:
        terminal.handle.wait()
    assert caught.value.exit_code == 4


def test_resize_changes_the_size_and_tells_the_program(box):
    terminal = box.terminal(cols=100, rows=30)
    assert ask(terminal, "$(stty size)") == "30 100"
    terminal.type(
        b"sh -c 'trap \"stty size; exit\" WINCH; echo $((6*7))%; while :; do sleep .05; done'\n"
    )
    terminal.until(b"42%")
    box.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    terminal.until(b"50 132")


def test_ctrl_c_interrupts_the_job_and_spares_the_shell(box):
    terminal = box.terminal()
    terminal.type(b"sleep 300\n")
    eventually(lambda: sleepers(box) == 1)
    terminal.type(b"\x03")
    eventually(lambda: sleepers(box) == 0)
    assert ask(terminal, "$?") == "130"


def test_kill_ends_every_job_of_the_session(box):
    terminal = box.terminal()
    terminal.type(b"sleep 300 & nohup sleep 300 & sleep 300\n")
    eventually(lambda: sleepers(box) == 3)
    assert box.pty.kill(terminal.pid) is True
    with pytest.raises(CommandExitException) as caught:
        terminal.handle.wait()
    assert (caught.value.exit_code, caught.value.error) == (-1, "signal: killed")
    eventually(lambda: sleepers(box) == 0)
    assert box.pty.kill(terminal.pid) is False


def test_a_process_in_a_session_of_its_own_outlives_the_kill(box):
    terminal = box.terminal()
    terminal.type(b"setsid sleep 300\n")
    eventually(lambda: sleepers(box) == 1)
    box.pty.kill(terminal.pid)
    assert sleepers(box) == 1


def test_a_terminals_timeout_ends_its_shell(box):
    with pytest.raises(TimeoutException):
        box.terminal(timeout=0.5).handle.wait()
    eventually(lambda: not box.commands.list())


def test_reconnecting_finds_the_same_shell_and_what_it_printed_meanwhile(box):
    terminal = box.terminal()
    assert ask(terminal, "$((kept = 5))") == "5"
    terminal.handle.disconnect()
    terminal.type(b"until [ -e go ]; do sleep .02; done; echo $((6*7))%; touch printed\n")
    box.files.write("go", "")
    eventually(lambda: box.files.exists("printed"))
    terminal = box.rejoin_terminal(terminal.pid)
    terminal.until(b"42%")
    assert ask(terminal, "$kept") == "5"


def test_streamed_keys_reach_the_terminal_in_order(box):
    terminal = box.terminal()
    box.stream_input(box.pty, terminal.pid, [bytes([key]) for key in b"word=typed\n"])
    assert ask(terminal, "$word") == "typed"


def test_a_paste_larger_than_the_terminals_buffer_arrives_whole(box):
    paste = b"".join(b"%d\n" % n for n in range(30000))
    terminal = box.terminal()
    terminal.type(b"stty -echo; echo $((6*7))%; cat >pasted; echo $((6*8))%\n")
    terminal.until(b"42%")
    terminal.type(paste + b"\x04")
    terminal.until(b"48%")
    assert box.files.read("pasted", format="bytes") == paste


def test_terminals_and_pipes_refuse_each_others_calls(box):
    terminal = box.terminal().pid
    pipe = box.commands.run("cat", background=True, stdin=True).pid
    with pytest.raises(SandboxException, match="has a terminal"):
        box.commands.send_stdin(terminal, "x")
    with pytest.raises(SandboxException, match="Ctrl-D"):
        box.commands.close_stdin(terminal)
    with pytest.raises(SandboxException, match="no terminal"):
        box.pty.send_stdin(pipe, b"x")
    with pytest.raises(SandboxException, match="no terminal"):
        box.pty.resize(pipe, PtySize(rows=1, cols=1))
    with pytest.raises(NotFoundException):
        box.pty.resize(99999, PtySize(rows=1, cols=1))


def test_output_just_before_the_exit_is_kept_and_the_terminal_is_freed(sandbox, envd):
    for _ in range(10):
        events = envd.collect("Start", shell("seq 20000", pty={}))
        assert output(events, "pty") == b"".join(b"%d\r\n" % n for n in range(1, 20001))
    eventually(lambda: sandbox.commands.run("ls /dev/pts").stdout == "ptmx\n")
