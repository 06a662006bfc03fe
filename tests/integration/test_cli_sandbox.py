import json
import os
import stat
import uuid
from datetime import datetime

import pytest

from tests import harness
from tests.integration.cli_support import complaint, output, sandlot, started, with_setup

HOSTILE = "\x1b]0;x\x07\u202e[red]:smile:\nforged"
SPELLED_OUT = r"\x1b]0;x\x07\u202e[red]:smile:\nforged"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_sandbox_is_created_resized_described_and_killed(server):
    printed = output("sandbox", "create", "--timeout=2m", "-e", "A=1", "-m", "job=7", "--cpus=1")
    box = printed.removesuffix("\n")
    try:
        assert output("sandbox", "exec", box, "printenv", "A") == "1\n"
        assert output("sandbox", "resize", box, "--memory", "0.25G") == ""
        info = json.loads(output("sandbox", "info", box, "--json"))
        assert (info["cpu_count"], info["memory_mb"], info["metadata"]) == (1, 256, {"job": "7"})
        start, end = (datetime.fromisoformat(info[name]) for name in ("started_at", "end_at"))
        assert (end - start).total_seconds() == 120
        assert "% of 1 " in output("sandbox", "metrics", box)
    finally:
        result = sandlot("sandbox", "kill", "missing", box)
    assert (result.returncode, result.stdout) == (1, printed)
    assert result.stderr == "sandlot: sandbox missing is not running\n"
    assert box not in server.running()


def test_kill_all_takes_the_filters_of_list(server, create):
    batch = uuid.uuid4().hex
    chosen = {create(metadata={"batch": batch}).sandbox_id for _ in range(2)}
    other = create().sandbox_id
    listed = json.loads(output("sandbox", "list", "--json", "-m", f"batch={batch}"))
    assert {each["sandbox_id"] for each in listed} == chosen
    assert "--all" in complaint(sandlot("sandbox", "kill", "-m", f"batch={batch}"), 2)
    assert set(output("sandbox", "kill", "--all", "-m", f"batch={batch}").split()) == chosen
    assert set(server.running()) & {other, *chosen} == {other}


def test_text_from_a_sandbox_cannot_act_on_the_terminal(create):
    sandbox = create(metadata={"note": HOSTILE})
    box = sandbox.sandbox_id
    sandbox.commands.run('cp /bin/true "$NAME"', envs={"NAME": HOSTILE})
    output("sandbox", "exec", box, f"./{HOSTILE}")
    for arguments in (["list"], ["info", box], ["diff", box], ["logs", box]):
        shown = output("sandbox", *arguments)
        assert SPELLED_OUT in shown
        assert shown.replace("\n", "").isprintable()
    error = complaint(sandlot("sandbox", "info", "[red]x"))
    assert "[red]x was not found" in error


@pytest.mark.parametrize("user", [["-u", "root", "--"], ["-uroot"]], ids=["shortcut", "typer"])
def test_exec_takes_options_on_both_sides_of_the_id(sandbox, user):
    script = ("sh", "-c", 'echo $USER $PWD "$@"', "sh", "-u", "--")
    shown = output("sandbox", "exec", "-w", "/tmp", sandbox.sandbox_id, *user, *script)
    assert shown == "root /tmp -u --\n"


def test_exec_leaves_no_command_behind_a_closed_pipe(sandbox):
    with started("sandbox", "exec", sandbox.sandbox_id, "yes") as cli:
        cli.stdout.readline()
        cli.stdout.close()
        assert cli.wait(5) == 141
    assert sandbox.commands.list() == []


def test_using_a_sandbox_leaves_its_lifetime_alone(create):
    sandbox = create(timeout=60)
    box, end = sandbox.sandbox_id, sandbox.get_info().end_at
    output("sandbox", "exec", box, "sleep", "1.2")
    output("sandbox", "cp", "-", f"{box}:note", input="hello")
    changes = json.loads(output("sandbox", "diff", box, "/home", "--json"))
    assert changes == [{"path": "/home/user/note", "kind": "added", "type": "file"}]
    assert sandbox.get_info().end_at == end


def test_exec_is_not_cut_by_the_end_of_the_lifetime(server, sandbox):
    command = with_setup("from sandlot.cli import lease; lease.ATTACHED_SECONDS = 2")
    script = ("sh", "-c", "echo ready; sleep 3")
    with started("sandbox", "exec", sandbox.sandbox_id, *script, command=command) as cli:
        cli.stdout.readline()
        sandbox.set_timeout(2)
        assert cli.wait(10) == 0
    harness.eventually(lambda: sandbox.sandbox_id not in server.running(), 5)


def test_logs_are_followed_without_repeats_until_the_sandbox_ends(sandbox):
    with started("sandbox", "logs", "-f", "--json", sandbox.sandbox_id) as cli:
        assert "created" in json.loads(cli.stdout.readline())["message"]
        sandbox.commands.run("true")
        assert "started" in json.loads(cli.stdout.readline())["message"]
        assert "ended" in json.loads(cli.stdout.readline())["message"]
        sandbox.kill()
        rest, errors = cli.communicate(timeout=10)
    assert (cli.returncode, errors) == (0, b"")
    assert b"process" not in rest


def test_cp_puts_a_file_inside_a_folder_and_keeps_it_executable(sandbox, tmp_path):
    box, content = sandbox.sandbox_id, os.urandom(2 << 20)
    (tmp_path / "tool").write_bytes(content)
    (tmp_path / "tool").chmod(0o750)
    (tmp_path / "back").mkdir()
    output("sandbox", "cp", tmp_path / "tool", f"{box}:/tmp")
    output("sandbox", "cp", f"{box}:/tmp/tool", tmp_path / "back")
    assert (tmp_path / "back/tool").read_bytes() == content
    assert mode(tmp_path / "back/tool") == 0o750
    assert output("sandbox", "cp", f"{box}:/tmp/tool", "-", text=False) == content


def test_cp_places_a_folder_as_cp_does(sandbox, create, tmp_path):
    box, other = sandbox.sandbox_id, create()
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a").write_text("a")
    (tmp_path / "src/b.log").touch()
    for _ in range(2):  # the first makes it, and the second goes inside
        output("sandbox", "cp", "src", f"{box}:work", "--ignore=*.log", cwd=tmp_path)
    output("sandbox", "cp", f"{box}:work", f"{other.sandbox_id}:")
    (tmp_path / "out").mkdir()
    output("sandbox", "cp", f"{other.sandbox_id}:work/.", tmp_path / "out")
    found = {str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*")}
    assert found == {"a", "src", "src/a"}


def test_a_download_replaces_a_file_only_once_it_is_whole(sandbox, tmp_path):
    sandbox.commands.run("head -c 3000000 /dev/zero > big; chmod +x big")
    source, local = f"{sandbox.sandbox_id}:big", tmp_path / "kept"
    local.write_text("as it was")
    local.chmod(0o600)
    (tmp_path / "link").symlink_to(local)
    full_disk = ("prlimit", "--fsize=1000000", *harness.SANDLOT)
    assert "cannot write" in complaint(sandlot("sandbox", "cp", source, local, command=full_disk))
    assert local.read_text() == "as it was"

    output("sandbox", "cp", source, tmp_path / "link")
    assert (local.stat().st_size, mode(local)) == (3000000, 0o700)
    assert {path.name for path in tmp_path.iterdir()} == {"kept", "link"}


def test_a_download_to_dev_stdout_reaches_the_open_file(sandbox, tmp_path):
    with (tmp_path / "out").open("w+") as file:
        output("sandbox", "cp", f"{sandbox.sandbox_id}:/etc/hostname", "/dev/stdout", stdout=file)
        assert file.read() == "e2b.local\n"


def test_a_folder_that_the_user_cannot_read_names_the_flag(sandbox, tmp_path):
    result = sandlot("sandbox", "cp", f"{sandbox.sandbox_id}:/etc", tmp_path / "etc")
    assert "--user root" in complaint(result)
    assert list(tmp_path.iterdir()) == []
