"""Commands, through each SDK."""

import hashlib
import random

import pytest

from tests.harness import eventually
from tests.integration.either import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    SandboxException,
    TimeoutException,
)

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def sleepers(box):
    return int(box.sh("pgrep -cx sleep || true"))


def failure(call, *args, **options):
    with pytest.raises(CommandExitException) as caught:
        call(*args, **options)
    return caught.value


def test_stdout_and_stderr_come_back_apart(box):
    result = box.commands.run("echo out; echo err >&2; echo again >/dev/stdout")
    assert (result.stdout, result.stderr) == ("out\nagain\n", "err\n")
    assert (result.exit_code, result.error) == (0, None)


def test_a_failing_command_gives_its_code_and_output(box):
    error = failure(box.commands.run, "echo partial; exit 3")
    assert (error.exit_code, error.error, error.stdout) == (3, "exit status 3", "partial\n")
    assert failure(box.commands.run, "no-such-program").exit_code == 127


def test_output_arrives_while_the_command_runs(box):
    seen = []

    def on_stdout(text):
        seen.append(text)
        raise LookupError

    with pytest.raises(LookupError):
        box.commands.run("echo early; sleep 300", on_stdout=on_stdout)
    assert seen == ["early\n"]
    assert len(box.commands.list()) == 1


def test_text_is_exact_across_chunks_and_line_endings(box):
    for size in (8191, 32767, 65535):
        assert box.sh(f"printf '%{size}s€' ''") == " " * size + "€"
    assert box.sh(r"printf 'a\n\nb\r\nc'") == "a\n\nb\r\nc"
    assert box.sh(r"printf '\xff\xfe'") == "\ufffd\ufffd"
    assert box.sh("echo next") == "next\n"


def test_output_larger_than_the_log_arrives_whole(box):
    assert box.sh("seq 1000000") == "".join(f"{n}\n" for n in range(1, 1000001))


def test_background_commands_run_side_by_side(box):
    handles = [box.commands.run(f"{AWAIT_GO}; echo {n}", background=True) for n in range(5)]
    box.files.write("go", "")
    assert [handle.wait().stdout for handle in handles] == [f"{n}\n" for n in range(5)]


def test_a_background_child_does_not_hold_the_call_open(box):
    assert box.sh("sleep 300 & echo hi") == "hi\n"
    eventually(lambda: sleepers(box) == 1)
    assert box.commands.list() == []


def test_a_background_child_can_go_on_writing(box):
    box.sh(f"({AWAIT_GO}; seq 200000 && seq 200000 >&2 && touch finished) &")
    box.files.write("go", "")
    assert eventually(lambda: box.files.exists("finished"))


def test_orphans_are_reaped(box):
    pid = box.sh("sleep 300 & echo $!").strip()
    box.sh(f"kill {pid}")
    assert eventually(lambda: not box.files.exists(f"/proc/{pid}"))


@pytest.mark.parametrize(
    "command", ["sleep 300 & sleep 300 & wait", "timeout 300 sleep 300 & sleep 300; true"]
)
def test_kill_ends_background_children(box, command):
    handle = box.commands.run(command, background=True)
    eventually(lambda: sleepers(box) == 2)
    assert handle.kill() is True
    assert box.commands.list() == []
    error = failure(handle.wait)
    assert (error.exit_code, error.error) == (-1, "signal: killed")
    eventually(lambda: sleepers(box) == 0)


def test_kill_spares_other_commands(box):
    doomed, spared = (box.commands.run("sleep 300", background=True) for _ in range(2))
    doomed.kill()
    assert [each.pid for each in box.commands.list()] == [spared.pid]


def test_only_a_running_command_can_be_killed(box):
    handle = box.commands.run("true", background=True)
    handle.wait()
    assert [box.commands.kill(pid) for pid in (handle.pid, 0, 1, 99999, 2**32 - 1)] == [False] * 5


def test_a_timeout_frees_the_port_of_a_child_server(box):
    serve = 'import socket, time; s = socket.create_server(("127.0.0.1", 8000)); print("bound")'
    seen = []
    with pytest.raises(TimeoutException):
        box.commands.run(
            f"python -uSc '{serve}; time.sleep(300)' & wait", timeout=2, on_stdout=seen.append
        )
    assert "".join(seen) == "bound\n"
    eventually(lambda: box.sh(f"python -Sc '{serve}' || true") == "bound\n")


def test_a_timeout_kills_a_command_that_nobody_listens_to(box):
    handle = box.commands.run("sleep 300", background=True, timeout=1)
    handle.disconnect()
    eventually(lambda: not box.commands.list())
    assert "timeout" in failure(box.commands.connect(handle.pid).wait).error


def test_a_listeners_timeout_leaves_the_command_running(box):
    handle = box.commands.run("sleep 300", background=True, timeout=0)
    with pytest.raises(TimeoutException):
        box.commands.connect(handle.pid, timeout=0.3).wait()
    assert [each.pid for each in box.commands.list()] == [handle.pid]


def test_reconnecting_much_later_gives_the_output_and_exit_code(box):
    handle = box.commands.run(f"{AWAIT_GO}; echo late; echo oops >&2; exit 7", background=True)
    handle.disconnect()
    box.files.write("go", "")
    eventually(lambda: not box.commands.list())
    for _ in range(30):  # together they print more than the agent keeps
        box.commands.run("printf '%200000s' ''", shell=["/bin/sh", "-c"])
    error = failure(box.commands.connect(handle.pid).wait)
    assert (error.stdout, error.stderr, error.exit_code) == ("late\n", "oops\n", 7)
    error = failure(box.commands.connect(handle.pid).wait)
    assert (error.stdout, error.exit_code) == ("", 7)


def test_every_listener_hears_the_output(box):
    first = box.commands.run(f"{AWAIT_GO}; echo all", background=True)
    listeners = [first, box.commands.connect(first.pid), box.commands.connect(first.pid)]
    box.files.write("go", "")
    assert [each.wait().stdout for each in listeners] == ["all\n"] * 3


def test_an_unknown_pid_is_not_found(box):
    for call in (box.commands.connect, box.commands.close_stdin):
        with pytest.raises(NotFoundException):
            call(99999)
    with pytest.raises(NotFoundException):
        box.commands.send_stdin(99999, "x")


def test_cat_without_stdin_ends_at_once(box):
    assert box.sh("cat") == ""


def test_cat_with_stdin_echoes_until_it_closes(box):
    handle = box.commands.run("cat", background=True, stdin=True)
    handle.send_stdin("one\n")
    handle.send_stdin("")
    handle.send_stdin("twö".encode())
    handle.close_stdin()
    assert handle.wait().stdout == "one\ntwö"


def test_input_larger_than_a_pipe_arrives_whole(box):
    data = random.Random(0).randbytes(3 << 20)
    handle = box.commands.run("sha256sum", background=True, stdin=True)
    handle.send_stdin(data)
    handle.close_stdin()
    assert handle.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_input_to_a_command_without_stdin_is_refused(box):
    handle = box.commands.run("sleep 300", background=True)
    with pytest.raises(SandboxException, match="without stdin"):
        handle.send_stdin("x")


def test_closing_stdin_can_be_repeated_and_refuses_later_input(box):
    without = box.commands.run("sleep 300", background=True)
    without.close_stdin()
    handle = box.commands.run("sleep 300", background=True, stdin=True)
    handle.close_stdin()
    handle.close_stdin()
    with pytest.raises(SandboxException, match="stdin is closed"):
        handle.send_stdin("x")


def test_input_that_a_command_never_reads_fails_when_it_ends(box):
    handle = box.commands.run("head -c 1", background=True, stdin=True)
    with pytest.raises(SandboxException, match=r"stdin is closed|no running command"):
        handle.send_stdin("x" * (1 << 20))
    assert handle.wait().stdout == "x"


def test_streamed_input_keeps_its_order_and_leaves_stdin_open(box):
    lines = [f"{n}\n" for n in range(100)]
    handle = box.commands.run("cat", background=True, stdin=True)
    box.stream_input(box.commands, handle.pid, lines)
    handle.send_stdin("end")
    handle.close_stdin()
    assert handle.wait().stdout == "".join(lines) + "end"


def test_a_command_runs_as_the_user_that_is_asked_for(box):
    who = "echo $(id -un) $USER $LOGNAME $HOME $PWD $(id -Gn)"
    assert box.sh(who) == "user user user /home/user /home/user user sudo\n"
    assert box.sh(who, user="root") == "root root root /root /root root\n"
    with pytest.raises(AuthenticationException, match="ada"):
        box.sh(who, user="ada")
    box.sh("sudo useradd --create-home --groups staff ada")
    assert box.sh(who, user="ada") == "ada ada ada /home/ada /home/ada ada staff\n"
    box.sh("sudo usermod --groups games ada")
    assert box.sh("id -Gn", user="ada") == "ada games\n"


def test_a_user_may_be_given_by_id_with_or_without_an_account(box):
    who = "echo $(id -u) $(id -g) $USER $HOME"
    assert box.sh(who, user="1000") == "1000 1000 user /home/user\n"
    assert box.sh(who, user="16777215") == "16777215 0 16777215 /\n"
    box.files.write("/tmp/by-id", "x", user="4321")
    assert box.sh("stat -c %u /tmp/by-id") == "4321\n"
    with pytest.raises(AuthenticationException, match="16777216"):
        box.sh(who, user="16777216")


def test_cwd_is_resolved_against_home(box):
    box.files.make_dir("work")
    places = [box.sh("pwd", cwd=cwd).strip() for cwd in ("/tmp", "work", "~/work", "~", "..")]
    assert places == ["/tmp", "/home/user/work", "/home/user/work", "/home/user", "/home"]


def test_an_unusable_cwd_is_refused(box):
    for cwd in ("/missing", "/etc/passwd", "/root", "~root"):
        with pytest.raises(InvalidArgumentException, match=cwd):
            box.sh("pwd", cwd=cwd)
    assert box.commands.list() == []


def test_a_commands_variables_override_the_sandboxs_for_that_command(create_box):
    box = create_box(envs={"A": "sandbox", "B": "sandbox", "USER": "named"})
    odd = "a 'b' \"c\"\n$d=€"
    assert box.sh('printf %s "$A|$B|$USER"', envs={"B": odd}) == f"sandbox|{odd}|named"
    assert box.sh("echo $B $E2B_SANDBOX $E2B_SANDBOX_ID") == f"sandbox true {box.sandbox_id}\n"


def test_path_survives_the_login_shell(create_box):
    box = create_box(envs={"PATH": "/opt/x:/usr/bin:/bin"})
    for user in ("user", "root"):
        assert box.sh("echo $PATH", user=user) == "/opt/x:/usr/bin:/bin\n"
    assert box.sh("echo $PATH", envs={"PATH": "/opt/y:/usr/bin"}) == "/opt/y:/usr/bin\n"
    assert "SANDLOT" not in box.sh("env")


def test_a_command_inherits_no_descriptor_or_signal_state(box):
    box.commands.run("cat", background=True, stdin=True)
    box.watch("/tmp")
    assert box.sh("ls /proc/$$/fd; true").split() == ["0", "1", "2"]
    masks = box.sh("exec grep -E 'Sig(Blk|Ign)' /proc/self/status").split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


def test_list_echoes_each_running_command_as_it_was_sent(box):
    box.sh("true")
    first = box.commands.run("sleep 300", background=True, envs={"A": "ü"}, cwd="~")
    second = box.commands.run("sleep 301", background=True)
    assert [(p.pid, p.cmd, p.args, p.envs, p.cwd, p.tag) for p in box.commands.list()] == [
        (first.pid, "/bin/bash", ["-l", "-c", "sleep 300"], {"A": "ü"}, "~", None),
        (second.pid, "/bin/bash", ["-l", "-c", "sleep 301"], {}, None, None),
    ]


def test_a_shell_that_does_not_exist_is_refused(box):
    with pytest.raises(InvalidArgumentException, match="/bin/nosh"):
        box.sh("true", shell=["/bin/nosh", "-c"])
