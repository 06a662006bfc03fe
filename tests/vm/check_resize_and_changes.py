from e2b import Sandbox

from tests.integration import test_changes, test_resize
from tests.integration.sizes import HOLD, assert_size, hold, resize

layered = test_changes.layered
test_kernel_memory_is_in_use = (
    test_resize.test_memory_that_the_kernel_holds_for_the_guest_counts_as_in_use
)


def test_a_shrink_drops_cache_and_kills_nothing(server, sandbox):
    holder = hold(sandbox, HOLD % 100)
    sandbox.commands.run("head -c 100M /dev/zero >cached")
    assert resize(server, sandbox, cpuCount=1, memoryMB=64).status_code == 409
    assert resize(server, sandbox, cpuCount=1, memoryMB=160).status_code == 204
    assert_size(server, sandbox, 1, 160)
    assert sandbox.files.read("/sys/fs/cgroup/memory.high") == "max\n"
    assert [each.pid for each in sandbox.commands.list()] == [holder.pid]


def test_changes_are_found_over_several_layers(layered):
    for script in ("true", "mv a z; mv b a; mv z b", "echo new >one/link; rm -r one"):
        with Sandbox.create(**layered.options) as sandbox:
            test_changes.run(sandbox, f"cd /t; {script}")
            assert test_changes.changes(layered, sandbox) == test_changes.CASES[script]
