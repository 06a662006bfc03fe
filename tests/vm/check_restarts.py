import subprocess
from pathlib import Path

import pytest
from e2b import Sandbox

from tests import harness
from tests.vm import limits

COUNT = "i=0; until [ -e stop ]; do echo $$ $((++i)) | tee -a counted; sleep 0.2; done"


def systemctl(*arguments):
    subprocess.run(["systemctl", *arguments], check=True)


class Counter:
    """A sandbox with a command that counts, whose output nobody reads until the end."""

    def __init__(self, server):
        self.sandbox = Sandbox.create(timeout=900, **server.options)
        command = self.sandbox.commands.run(COUNT, background=True, timeout=0)
        self.pid = command.pid
        command.disconnect()
        self.file = Path(
            f"/proc/{server.agent_pid(self.sandbox.sandbox_id)}/root/home/user/counted"
        )
        harness.eventually(self.file.exists)

    def lines(self):
        """Read from the host, so that it works while no server runs."""
        return self.file.read_text().splitlines()

    def assert_counting(self):
        before = len(self.lines())
        harness.eventually(lambda: len(self.lines()) > before + 2)

    def assert_delivers(self, unread):
        command = self.sandbox.commands.connect(self.pid)
        self.sandbox.files.write("stop", "")
        delivered = command.wait().stdout.splitlines()
        assert unread in delivered
        assert delivered == self.lines()[-len(delivered) :]
        assert {line.split()[0] for line in delivered} == {str(self.pid)}


@pytest.fixture
def server(seed, systemd_slice, tmp_path):
    settings = {"pool_size": 1, "cgroup_parent": systemd_slice, **limits.SMALL}
    with harness.running_server(tmp_path / "data-restarts", **settings) as server:
        yield server


@pytest.fixture
def systemd_slice():
    """systemd gives a slice only the controllers that its settings need."""
    systemctl("set-property", "--runtime", "sandboxes.slice", "CPUWeight=50", "MemoryMax=1G")
    systemctl("start", "sandboxes.slice")
    yield "/sandboxes.slice"
    systemctl("stop", "sandboxes.slice")


def assert_limits_hold(sandbox):
    limits.assert_cpu_is_limited(sandbox)
    limits.assert_memory_is_limited(sandbox)
    limits.assert_processes_are_limited(sandbox)
    limits.assert_disk_is_limited(sandbox)


def test_a_sandbox_in_a_slice_outlives_kill_9_of_the_server(systemd_slice, server):
    counter = Counter(server)
    assert server.cgroups() == [Path(f"/sys/fs/cgroup{systemd_slice}", server.cgroup_name)]

    server.crash()
    systemctl("daemon-reload")
    counter.assert_counting()
    unread = counter.lines()[-1]
    server.start()

    assert server.running() == [counter.sandbox.sandbox_id]
    counter.assert_delivers(unread)
    assert_limits_hold(counter.sandbox)
