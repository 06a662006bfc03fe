"""With nothing configured, the SDK finds the local server, and as root starts it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import sandlot
from sandlot import _local, _login
from tests import harness

NOBODY = 65534
JOB = """
import os, sys
from sandlot import Commands, Sandbox, SandlotException
if len(sys.argv) > 1:  # this checkout may be closed to others, so all is imported first
    import fcntl, tomllib
    os.setuid(int(sys.argv[1]))
try:
    with Sandbox.create() as sandbox:
        print(sandbox.commands.run("echo ran").stdout, end="")
except SandlotException as error:
    sys.exit(f"{error.code}: {error}")
"""


@pytest.fixture
def data_dir(seed):
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        harness.plant_seed(folder := Path(name, "data"))
        yield folder
        if pid := _local.lock_holder(folder / _local.LOCK_FILE):
            os.kill(pid, signal.SIGTERM)
            harness.eventually(lambda: _local.lock_holder(folder / _local.LOCK_FILE) is None)
        assert list(folder.glob("sandboxes/*")) == []


def launch(data_dir, *arguments, **variables):
    settings = {"DATA_DIR": str(data_dir), "PORT": "0", "POOL_SIZE": "0", "CONFIG": os.devnull}
    # A program that was written for E2B may still have its variables set.
    variables = {"E2B_API_KEY": "e2b_cloud", "E2B_API_URL": "http://127.0.0.1:1"} | variables
    return subprocess.Popen(
        [sys.executable, "-c", JOB, *map(str, arguments)],
        env=harness.clean_environment()
        | {f"SANDLOT_{k}": v for k, v in settings.items()}
        | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_racing_programs_start_one_server_which_its_owner_then_uses(data_dir):
    racers = [launch(data_dir, SUDO_UID=str(NOBODY)) for _ in range(4)]
    assert [each.communicate()[0] for each in racers] == ["ran\n"] * 4
    log = (data_dir / "server.log").read_text()
    assert (log.count("serving at"), "another server" in log) == (1, False)

    assert launch(data_dir, NOBODY).communicate() == ("ran\n", "")
    assert "belongs to another user" in launch(data_dir, NOBODY - 1).communicate()[1]


def test_an_ordinary_user_gets_the_command_to_run_and_sends_no_key_to_a_squatter(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        (data_dir / "url").write_text(f"http://127.0.0.1:{squatter.getsockname()[1]}\n")
        (data_dir / "api-key").write_text("e2b_" + "0" * 40)
        problem, fix = launch(data_dir, NOBODY).communicate()[1].splitlines()
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()
    assert problem == "configuration: the local Sandlot server is not running"
    assert fix.startswith("Start it with: sudo /")
    assert fix.endswith(f"sandlot start --data-dir={data_dir}")


def test_a_server_that_cannot_start_gives_its_reason(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        problem, fix = (
            launch(data_dir, SANDLOT_PORT=str(taken.getsockname()[1]))
            .communicate()[1]
            .splitlines()[-2:]
        )
    assert "did not start: cannot listen" in problem
    assert fix == "Choose another --host or --port."


@pytest.fixture
def unconfigured(server, monkeypatch, tmp_path):
    for name in ("SANDLOT_URL", "SANDLOT_API_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(_local, "DEFAULT_DATA_DIR", server.data_dir)
    monkeypatch.setenv("SANDLOT_CONFIG", os.devnull)


@pytest.mark.usefixtures("unconfigured")
def test_a_stored_key_goes_only_to_its_own_server(server, monkeypatch):
    def found(**options):
        config = sandlot.ConnectionConfig(**options)
        return config.api_url, config.api_key

    assert found() == found(api_url=server.url) == (server.url, server.key)
    _login.save(_local.Endpoint("https://saved.example/", "saved"))
    assert found() == found(api_url="https://saved.example") == ("https://saved.example", "saved")
    with pytest.raises(sandlot.ConfigurationException, match="no API key"):
        found(api_url="https://other.example")
    monkeypatch.setenv("SANDLOT_DATA_DIR", str(server.data_dir))
    assert found() == (server.url, server.key)


@pytest.mark.usefixtures("unconfigured")
def test_off_linux_the_error_points_to_a_remote_server_or_a_vm(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(sandlot.ConfigurationException, match=r"Linux VM.*auth login"):
        sandlot.Sandbox.create()


@pytest.mark.parametrize("url", ["https://api.e2b.app", "https://API.E2B.DEV.:443/x"])
def test_e2bs_cloud_is_refused_as_a_server(url):
    for option in ("api_url", "sandbox_url"):
        with pytest.raises(sandlot.ConfigurationException, match="E2B's cloud"):
            sandlot.ConnectionConfig(**{option: url})
