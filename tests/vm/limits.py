"""A small sandbox, and the proof that each of its limits holds."""

import pytest
from e2b import CommandExitException

SMALL = {"default_cpus": 1, "default_memory_mb": 128, "disk_mb": 64, "max_processes": 32}

_FORK_UNTIL_REFUSED = """
import os, signal
children = 0
try:
    while children < 200:
        if os.fork() == 0:
            signal.pause()
        children += 1
finally:
    print(children, flush=True)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    for _ in range(children):
        os.wait()
"""


def failure(sandbox, command, **options):
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run(command, **options)
    return caught.value


def assert_cpu_is_limited(sandbox):
    assert sandbox.commands.run("nproc").stdout == "1\n"
    # A process may widen its own affinity, which leaves only the quota to hold it.
    spin = "for cpu in 0 1; do taskset -c $cpu timeout 3 sh -c 'while :; do :; done' & done; wait"
    timing = sandbox.commands.run(f"TIMEFORMAT=%P; time {{ {spin}; }}")
    assert 20 < float(timing.stderr) < 115
    words = sandbox.files.read("/sys/fs/cgroup/cpu.stat").split()
    assert int(words[words.index("nr_throttled") + 1]) > 0


def assert_memory_is_limited(sandbox):
    sandbox.commands.run("dd if=/dev/zero of=/dev/null bs=64M count=1")
    hog = failure(sandbox, "dd if=/dev/zero of=/dev/null bs=192M count=1")
    assert "out of memory: the sandbox has 128 MiB" in hog.error


def assert_processes_are_limited(sandbox):
    sandbox.files.write("/tmp/forks.py", _FORK_UNTIL_REFUSED)
    forks = failure(sandbox, "exec python3 /tmp/forks.py")
    assert 16 < int(forks.stdout) < 32
    assert "limit of processes" in forks.error
    # Each user has an rlimit of its own. The cgroup holds them all together, with 32 to spare.
    assert sandbox.files.read("/sys/fs/cgroup/pids.max") == "64\n"


def assert_disk_is_limited(sandbox):
    writer = failure(sandbox, "dd if=/dev/zero of=big bs=1M count=100")
    assert "No space left on device" in writer.stderr
    assert "disk of 64 MiB is full" in writer.error
    sandbox.commands.run("rm big && sync -f . && dd if=/dev/zero of=small bs=1M count=8")
