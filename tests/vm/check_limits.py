import shutil
import subprocess
from pathlib import Path

import pytest
from e2b import RateLimitException, Sandbox

from tests import harness
from tests.vm import limits

MIB = 1 << 20
FLOOR_MB = 512


@pytest.fixture(scope="module")
def server(seed, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("limits") / "data-limits"
    settings = limits.SMALL | {"pool_size": 1, "max_sandboxes": 2, "min_free_disk_mb": FLOOR_MB}
    with harness.running_server(data_dir, **settings) as server:
        yield server


@pytest.fixture
def sandbox(create, server):
    return create(**server.options)


@pytest.fixture
def swap(tmp_path):
    file = tmp_path / "swap"
    subprocess.run(["fallocate", "--length=256M", file], check=True)
    file.chmod(0o600)
    subprocess.run(["mkswap", "--quiet", file], check=True)
    subprocess.run(["swapon", file], check=True)
    yield
    subprocess.run(["swapoff", file], check=True)
    file.unlink()


def test_a_sandbox_gets_no_more_cpu_than_its_size(sandbox):
    limits.assert_cpu_is_limited(sandbox)


@pytest.mark.usefixtures("swap")
def test_a_memory_hog_is_killed_and_told_why_though_the_host_has_swap(sandbox):
    bystander = sandbox.commands.run("sleep 600", background=True)
    limits.assert_memory_is_limited(sandbox)
    assert [each.pid for each in sandbox.commands.list()] == [bystander.pid]


def test_forks_stop_at_the_process_limit(sandbox):
    limits.assert_processes_are_limited(sandbox)


def test_writes_stop_at_the_disk_limit(sandbox):
    limits.assert_disk_is_limited(sandbox)


def test_kernel_limits_outside_cgroups_are_set_in_the_sandbox_alone(sandbox):
    def inside_and_outside(name):
        path = f"/proc/sys/{name}"
        return int(sandbox.commands.run(f"cat {path}").stdout), int(Path(path).read_text())

    assert inside_and_outside("kernel/shm_rmid_forced") == (1, 0)
    share, whole = inside_and_outside("user/max_inotify_instances")
    assert share == whole // 4


def test_root_in_a_sandbox_cannot_raise_its_limits(sandbox):
    attempt = limits.failure(sandbox, "echo max >/sys/fs/cgroup/memory.max", user="root")
    assert "Read-only file system" in attempt.stderr
    assert sandbox.files.read("/sys/fs/cgroup/memory.max") == f"{128 * MIB}\n"


def test_a_full_host_answers_429_until_a_sandbox_ends(server, create, sandbox):
    create(**server.options)
    with pytest.raises(RateLimitException, match=r"429.*maximum number of concurrent"):
        Sandbox.create(**server.options)
    sandbox.kill()
    assert create(**server.options).is_running()


def test_a_writer_is_frozen_until_the_hosts_disk_has_room(server, create, sandbox, tmp_path):
    neighbour = create(**server.options)
    (parent,) = server.cgroups()
    events = parent / f"{sandbox.sandbox_id}-1/cgroup.events"
    ballast = tmp_path / "ballast"
    size = shutil.disk_usage(tmp_path).free - FLOOR_MB // 2 * MIB
    subprocess.run(["fallocate", f"--length={size}", ballast], check=True)
    try:
        harness.eventually(lambda: "freezing writers" in server.log.read_text())
        writer = sandbox.commands.run(
            "for i in {1..20}; do dd if=/dev/zero of=$i bs=2M count=1 conv=fsync; sleep 0.2; done;"
            "cat {1..20} | wc -c",
            background=True,
            timeout=0,
        )
        harness.eventually(lambda: "frozen 1" in events.read_text(), 30)
        assert neighbour.commands.run("echo fine").stdout == "fine\n"
    finally:
        ballast.unlink()

    harness.eventually(lambda: "frozen 0" in events.read_text())
    assert int(writer.wait().stdout) == 40 * MIB
