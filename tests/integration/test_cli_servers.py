"""Choosing, starting and stopping a server."""

import json
import os
import select
import socket
import stat
import time
import uuid

import pytest

from sandlot._local import LOCK_FILE, lock_holder
from tests import harness
from tests.integration.cli_support import complaint, in_terminal, output, sandlot, with_setup


@pytest.fixture
def fresh(tmp_path):
    """A user with no variables or login, whose local server has never run."""
    (tmp_path / "sandlot.toml").write_text(f'data-dir = "{tmp_path}/unused"')
    settings = {"SANDLOT_CONFIG": tmp_path / "sandlot.toml", "SANDLOT_PORT": "0"}
    yield harness.clean_environment() | settings | {"XDG_CONFIG_HOME": tmp_path}
    assert not (tmp_path / "unused").exists()


@pytest.fixture
def local(seed, tmp_path, fresh):
    folder = tmp_path / f"data-{uuid.uuid4().hex[:8]}"
    harness.plant_seed(folder)
    variables = fresh | {"SANDLOT_DATA_DIR": folder, "SANDLOT_POOL_SIZE": "0"}
    yield variables
    traces = harness.Server(folder).traces
    if traces() or lock_holder(folder / LOCK_FILE) is not None:
        sandlot("start", env=variables)
        sandlot("stop", "--kill-sandboxes", env=variables)
    harness.eventually(lambda: not traces(), 5)


def complete(words, variables):
    request = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split(" ")) - 1)}
    return output(env=variables | request | {"_SANDLOT_COMPLETE": "complete_bash"}).split()


def test_sandboxes_survive_a_stop_unless_they_are_killed(local):
    lock = local["SANDLOT_DATA_DIR"] / LOCK_FILE
    assert "has started at http://127.0.0.1:" in output("start", env=local)
    pid = lock_holder(lock)
    assert "already running" in output("start", env=local)
    box = output("sandbox", "create", env=local).strip()

    process = os.pidfd_open(pid)
    assert "sandboxes keep running" in output("stop", env=local)
    assert select.select([process], [], [], 0)[0]
    os.close(process)

    assert output("sandbox", "list", "-q", env=local).split() == [box]  # which starts it again
    assert "Sandboxes removed: 1." in output("stop", "--kill-sandboxes", env=local)
    assert lock_holder(lock) is None


def test_stop_info_and_completion_never_start_a_server(fresh):
    assert output("stop", "--kill-sandboxes", env=fresh) == "The server is not running.\n"
    result = sandlot("auth", "info", env=fresh)
    assert result.returncode == 1
    assert "no other is configured" in result.stdout
    assert "not running" in result.stderr
    assert complete("sandlot sandbox info ", fresh) == []


def test_stop_never_signals_a_whole_group(fresh):
    in_another_namespace = with_setup(
        "from sandlot import _local; _local.lock_holder = lambda _: 0"
    )
    result = sandlot("stop", command=in_another_namespace, env=fresh, start_new_session=True)
    assert "another pid namespace" in complaint(result)


def test_start_gives_an_ordinary_user_the_command(fresh, tmp_path):
    result = sandlot("start", command=("unshare", "--user", *harness.SANDLOT), env=fresh)
    assert f"sandlot start --data-dir={tmp_path}/unused" in complaint(result)


def test_a_login_is_saved_used_shown_and_forgotten(server, fresh, tmp_path):
    output("auth", "login", server.url, input=f"\ufeff{server.key}\r\n", env=fresh)
    saved = tmp_path / "sandlot/login.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert output("run", "echo", "remote", env=fresh) == "remote\n"

    shown = output("auth", "info", "--json", env=fresh)
    assert json.loads(shown)["url"] == server.url
    assert str(saved) in json.loads(shown)["reason"]
    assert server.key[-8:] not in shown

    assert output("auth", "logout", env=fresh) == "Logged out.\n"
    assert not saved.exists()


def test_the_prompt_hides_the_key(server, fresh):
    with in_terminal("auth", "login", server.url, env=fresh) as terminal:
        terminal.expect("API key: ")
        terminal.type(f"{server.key}\n")
        assert server.key not in terminal.expect("Logged in")
        assert terminal.process.wait(10) == 0


def test_a_key_that_is_wrong_or_an_argument_is_not_saved_or_repeated(server, fresh, tmp_path):
    assert "refused" in complaint(sandlot("auth", "login", server.url, input="wrong", env=fresh))
    result = sandlot("auth", "login", server.url, server.key, env=fresh)
    assert server.key not in complaint(result, 2)
    assert not (tmp_path / "sandlot").exists()


def test_plain_http_to_another_host_is_warned_of_before_the_key_is_read(fresh):
    result = sandlot("auth", "login", "http://box.invalid", env=fresh)
    assert result.stderr.index("plain HTTP") < result.stderr.index("no API key")


def test_ids_are_completed(sandbox):
    box = sandbox.sandbox_id
    assert complete(f"sandlot sandbox exec {box[:8]}", dict(os.environ)) == [box]


def test_completion_does_not_wait_for_a_silent_server(fresh):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        began = time.monotonic()
        variables = fresh | {"SANDLOT_URL": url, "SANDLOT_API_KEY": "key"}
        assert complete("sandlot sandbox kill ", variables) == []
        assert time.monotonic() - began < 10


def test_the_cli_loads_without_what_only_linux_has(fresh):
    elsewhere = """
import sys, typer, rich.console
sys.modules.update(dict.fromkeys(["fcntl", "termios", "tty", "sandlot.server"]))
sys.platform = "darwin"
"""
    assert "sandbox" in output("--help", command=with_setup(elsewhere), env=fresh)
    result = sandlot("run", "true", command=with_setup(elsewhere), env=fresh)
    assert "sandlot auth login" in complaint(result, 125)
