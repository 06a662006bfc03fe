import os
import signal
import subprocess
import uuid
from contextlib import ExitStack

import pytest
from e2b import Sandbox

from tests import harness

# E2B's clients default to its cloud. A test that forgets to name a server must fail on loopback.
for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
    os.environ[name] = "http://127.0.0.1:1"
os.environ["E2B_DOMAIN"] = "localhost:1"
# Ours would start a server on the machine's own data folder, or use this user's saved login.
os.environ |= {"SANDLOT_URL": "http://127.0.0.1:1", "SANDLOT_API_KEY": "unset"}
os.environ["XDG_CONFIG_HOME"] = str(harness.CACHE / "no-config")
# Under nohup or `&` these are ignored, and the programs under test would inherit that.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)
harness.Server.forks = True


def pytest_addoption(parser):
    parser.addoption("--agent", help="give the shared server's sandboxes this agent binary")


@pytest.fixture(scope="session")
def seed():
    return harness.seed()


@pytest.fixture(scope="session")
def server(seed, tmp_path_factory, pytestconfig):
    """The server that most tests share. Both SDKs use it unless a call says otherwise."""
    data_dir = tmp_path_factory.mktemp("shared") / f"data-{uuid.uuid4().hex[:8]}"
    agent = pytestconfig.getoption("--agent") or ""
    with (
        harness.running_server(data_dir, pool_size=2, agent_binary=agent) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def small_disk(tmp_path):
    """A 400 MiB filesystem of the test's own, to stand for the host's disk."""
    image, folder = tmp_path / "host.ext4", tmp_path / "host"
    folder.mkdir()
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-m0", "-b4096", image, "400M"], check=True)
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def start_server(seed, tmp_path):
    """Starts a server of the test's own, with the given settings and by default no pool."""
    with ExitStack() as stack:

        def start(parent=tmp_path, **settings):
            data_dir = parent / f"data-{uuid.uuid4().hex[:8]}"
            return stack.enter_context(
                harness.running_server(data_dir, **{"pool_size": 0} | settings)
            )

        yield start


@pytest.fixture
def create(server):
    """Sandbox.create on the shared server, for sandboxes that are killed after the test."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Sandbox.create(**options))


@pytest.fixture
def sandbox(create):
    return create()
