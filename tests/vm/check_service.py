"""`sandlot install`, which changes /etc and so is run nowhere but in the VM."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from e2b import Sandbox

from sandlot import _systemd
from sandlot._deploy import machines
from sandlot._local import DEFAULT_CONFIG, SetupError, lock_holder
from sandlot.cli import app
from sandlot.server import settings
from tests import harness
from tests.vm import limits
from tests.vm.check_restarts import Counter, assert_limits_hold, systemctl

NOBODY = 65534
DATA = harness.REPO / "service data"  # pytest's own folders are closed to other users


def sandlot(*arguments):
    """In this process, since imports are slow under emulation."""
    assert app.invoke(app.build([*arguments]), [*arguments]) == 0


def shown(name):
    command = ["systemctl", "show", "--value", f"--property={name}", "sandlot"]
    return subprocess.check_output(command, text=True).strip()


def assert_service_serves():
    assert (shown("ActiveState"), int(shown("MainPID"))) == ("active", lock_holder(DATA / "url"))


@pytest.fixture
def server(seed, monkeypatch):
    """One that was started by hand, on the port that the service will have."""
    assert Path("/etc/hostname").read_text() == "vm\n"
    for name in ("SANDLOT_URL", "SANDLOT_API_KEY"):
        monkeypatch.delenv(name)
    harness.plant_seed(DATA)
    server = harness.Server(DATA, pool_size=0, **limits.SMALL).start()
    DEFAULT_CONFIG.parent.mkdir()
    chosen = {"port": server.port, "pool_size": 1, **limits.SMALL}
    DEFAULT_CONFIG.write_text("".join(f"{name} = {value}\n" for name, value in chosen.items()))
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    monkeypatch.setenv("SANDLOT_KEPT_BUILDS", "3")
    yield server
    shutil.rmtree(DEFAULT_CONFIG.parent)


def test_a_sandbox_outlives_all_that_happens_to_the_service_but_its_removal(server, capfd):
    counter = Counter(server)

    os.chown(module := Path(_systemd.__file__), NOBODY, -1)
    with pytest.raises(SetupError, match=f"other than root can change {module}"):
        sandlot("install", f"--data-dir={DATA}")
    os.chown(module, 0, -1)
    assert (_systemd.UNIT.exists(), server.process.poll()) == (False, None)

    subprocess.run([*harness.SANDLOT, "install", f"--data-dir={DATA}"], check=True)
    said = capfd.readouterr()
    assert "SDKs and CLI of nobody find it" in said.out
    assert "the service is not given SANDLOT_KEPT_BUILDS" in said.err
    assert server.process.wait(5) == 0
    assert_service_serves()
    assert shown("UnitFileState") == "enabled"
    job = [sys.executable, harness.REPO / "examples/monthly_sales.py"]
    as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": "/none"}}
    assert "510.75" in subprocess.check_output(job, text=True, cwd="/", **as_user)

    systemctl("restart", "sandlot")
    assert_service_serves()
    assert server.running() == [counter.sandbox.sandbox_id]

    systemctl("kill", "--kill-whom=main", "--signal=KILL", "sandlot")
    systemctl("daemon-reload")
    counter.assert_counting()
    harness.eventually(lambda: shown("NRestarts") == "1", 60)
    sandlot("start")
    assert_service_serves()

    sandlot("stop")
    assert shown("ActiveState") == "inactive"
    systemctl("daemon-reexec")
    with machines.held_still(settings.load(None)) as alive:  # as for a backup
        events = next(server.cgroups()[0].glob("*/cgroup.events")).read_text()
        assert (alive, "frozen 1" in events) == (1, True)
    counter.assert_counting()
    unread = counter.lines()[-1]

    usable = DEFAULT_CONFIG.read_text()
    DEFAULT_CONFIG.write_text(f'{usable}tls_cert = "/etc/sandlot/missing.pem"\n')
    with pytest.raises(SetupError, match=r"did not start: .*missing\.pem"):
        sandlot("start")
    assert shown("ActiveState") in ("inactive", "failed")
    DEFAULT_CONFIG.write_text(usable)

    sandlot("install", "--allow-writable")  # as after an upgrade. The flag saves a search.
    assert_service_serves()
    counter.assert_delivers(unread)
    assert_limits_hold(counter.sandbox)
    with Sandbox.create(**server.options) as fresh:
        limits.assert_memory_is_limited(fresh)

    sandlot("uninstall")
    assert (shown("LoadState"), list(Path("/etc/systemd").rglob("sandlot*"))) == ("not-found", [])
    assert server.cgroups() == []
    assert not Path("/sys/fs/cgroup/system.slice/sandlot.service").exists()
    harness.eventually(lambda: all(each.startswith("file") for each in server.traces()))
    assert server.machines() == {counter.sandbox.sandbox_id}

    sandlot("uninstall", "--delete-data")
    assert not DATA.exists()
