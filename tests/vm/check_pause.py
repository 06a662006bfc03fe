"""Memory is saved and restored on cgroup v2 and an older kernel."""

from pathlib import Path

from e2b import Sandbox

from tests import harness
from tests.pause.guest import ask, hibernate, hold, run
from tests.vm import limits


def test_a_process_comes_through_hibernation_and_a_fork_with_its_limits(seed, tmp_path):
    with harness.running_server(tmp_path / "data-pause", pool_size=0, **limits.SMALL) as server:
        sandbox = Sandbox.create(timeout=900, memory_mb=200, **server.options)
        held = hold(sandbox)
        hibernate(server, sandbox)
        sandbox.connect(timeout=900)
        (fork,) = sandbox.fork(timeout=900, request_timeout=300)
        for each in (sandbox, fork):
            assert ask(each) == [*held, 2]
            assert run(each, "cat /sys/fs/cgroup/memory.max") == str(200 << 20)
            assert run(each, "cat /proc/self/cgroup") == "0::/"
            group = Path(f"/proc/{server.agent_pid(each.sandbox_id)}/cgroup").read_text()
            assert group.startswith(f"0::/{server.cgroup_name}/{each.sandbox_id}-")
