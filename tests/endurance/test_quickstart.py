"""scripts/quickstart, in a copy of the project that has no .venv yet."""

import os
import socket
import subprocess

import pytest

from tests import harness
from tests.compat import installs

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return installs.copy_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def data_dir(seed, tmp_path):
    harness.plant_seed(tmp_path / "my data")
    return tmp_path / "my data"


@pytest.fixture
def quickstart(project, data_dir):
    def run(port):
        """Returns only when every holder of the script's output has closed it."""
        settings = {
            "SANDLOT_CONFIG": os.devnull,
            "SANDLOT_DATA_DIR": data_dir.name,
            "SANDLOT_PORT": str(port),
            "SANDLOT_POOL_SIZE": "0",
        }
        return subprocess.run(
            [project / "scripts/quickstart"],
            env=harness.clean_environment() | settings,
            cwd=data_dir.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    yield run
    installs.run(*harness.SANDLOT, "stop", f"--data-dir={data_dir}")


def test_quickstart_runs_the_main_job_twice_on_one_server_and_says_how_to_use_it(
    quickstart, data_dir
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    first, second = quickstart(port), quickstart(port)
    for result in (first, second):
        assert result.returncode == 0, result.stderr
        assert installs.totals_in(result.stdout) == installs.TOTALS
        assert "Python 3." in result.stdout
    assert (data_dir / "server.log").read_text().count(f"serving at http://127.0.0.1:{port}") == 1
    advice = first.stdout.partition("Sandlot is running, and")[2]
    assert second.stdout.endswith(advice)

    commands = "\n".join(line for line in advice.splitlines() if line.startswith("  "))
    assert installs.totals_in(installs.run("bash", "-ec", commands)) == installs.TOTALS

    installs.run("bash", "-ec", advice.partition("To stop it: ")[2])
    with socket.socket() as client, pytest.raises(ConnectionRefusedError):
        client.connect(("127.0.0.1", port))
    assert list((data_dir / "sandboxes").iterdir()) == []


def test_quickstart_fails_with_the_message_of_a_server_that_exits(quickstart):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = quickstart(taken.getsockname()[1])
    assert result.returncode == 1
    assert "Address already in use" in result.stderr
    assert result.stdout == ""
