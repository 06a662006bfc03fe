"""The releases of e2b that popular frameworks pin."""

import sys
from pathlib import Path

import pytest

from tests import harness
from tests.compat import installs


def python_with_e2b(release):
    folder = harness.CACHE / f"e2b-{release}-{sys.implementation.cache_tag}"
    python, finished = folder / "bin/python", folder / "finished"
    if not (finished.exists() and python.exists()):
        installs.make_venv(folder, f"e2b=={release}")
        finished.touch()
    return python


@pytest.mark.parametrize("release", ["2.20.3", "2.31.0"])
def test_older_client_runs_commands_files_and_lifecycle(server, release):
    smoke = Path(__file__).with_name("smoke.py")
    environment = harness.clean_environment() | server.env
    output = installs.run(python_with_e2b(release), smoke, env=environment)
    assert output == f"passed with e2b {release}\n"
