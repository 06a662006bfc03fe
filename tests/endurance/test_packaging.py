"""The package works when installed away from its source."""

import shutil
import sys

import pytest

from tests import harness
from tests.compat import installs


def built_wheel(source):
    """By way of an sdist, so that what either leaves out is noticed."""
    installs.run(sys.executable, "-m", "build", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@localhost")
    installs.run(*git, "init")
    installs.run(*git, "add", ".")
    installs.run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Import")
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_installed_server_compiles_its_agent_and_runs_the_main_job(seed, tmp_path, package):
    source = installs.copy_project(tmp_path / "source")
    pins = f"--constraint={source}/constraints.txt"
    python = installs.make_venv(tmp_path / "venv", pins, package(source))
    shutil.rmtree(source)

    data_dir = tmp_path / "installed"
    harness.plant_seed(data_dir)
    shutil.rmtree(data_dir / "agents")
    (data_dir / "cache/agent").unlink()
    server = harness.Server(data_dir, command=(python.with_name("sandlot"),), pool_size=0).start()
    try:
        output = installs.run(python, installs.EXAMPLE, env=server.env, cwd=tmp_path)
        assert installs.totals_in(output) == installs.TOTALS
        assert len(list((data_dir / "agents").iterdir())) == 1
        assert server.running() == []
    finally:
        server.remove()
