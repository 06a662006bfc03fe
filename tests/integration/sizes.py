"""Resizing a sandbox, and every place in which its size shows."""

import json

MIB = 1 << 20
HOLD = "held = b'x' * (%d << 20)"

_LOOK = """
import glob, json, os
def first(*names):
    paths = [f"/sys/fs/cgroup/{name}" for name in names]
    return next((int(open(p).read().split()[0]) for p in paths if os.path.exists(p)), None)
threads = [int(path.split("/")[-1]) for path in glob.glob("/proc/[0-9]*/task/*")]
shm = os.statvfs("/dev/shm")
memory = first("memory.max", "memory/memory.limit_in_bytes")
print(json.dumps({
    "cpus": [
        *(len(os.sched_getaffinity(thread)) for thread in threads),
        first("cpu.max", "cpu/cpu.cfs_quota_us") // 100000,
        open("/proc/cpuinfo").read().count("processor\\t"),
        open("/proc/stat").read().count("cpu") - 1,
        len(open("/sys/devices/system/cpu/online").read().split(",")),
    ],
    "memory": [
        memory,
        int(open("/proc/meminfo").read().split()[1]) * 1024,
        shm.f_blocks * shm.f_frsize * 2,
        (first("memory/memory.kmem.tcp.limit_in_bytes") or memory // 4) * 4,
    ],
}))
"""


def resize(server, sandbox, **body):
    return server.api.post(f"/sandlot/v1/sandboxes/{sandbox.sandbox_id}/resize", json=body)


def hold(sandbox, code):
    """Runs Python's `code`, and leaves the process running."""
    script = f"{code}; print(flush=True); import time; time.sleep(600)"
    holder = sandbox.commands.run(f'exec python3 -c "{script}"', background=True, timeout=0)
    assert next(iter(holder))[0] == "\n"
    return holder


def assert_size(server, sandbox, cpus, memory_mb):
    inside = json.loads(sandbox.commands.run(f"exec python3 -Sc '{_LOOK}'").stdout)
    assert set(inside["cpus"]) == {cpus}, inside
    assert set(inside["memory"]) == {memory_mb * MIB}, inside
    route = f"/sandboxes/{sandbox.sandbox_id}"
    listed = {each["sandboxID"]: each for each in server.api.get("/v2/sandboxes").json()}
    for shown in (server.api.get(route).json(), listed[sandbox.sandbox_id]):
        assert (shown["cpuCount"], shown["memoryMB"]) == (cpus, memory_mb)
    latest = server.api.get(f"{route}/metrics").json()[-1]
    assert (latest["cpuCount"], latest["memTotal"]) == (cpus, memory_mb * MIB)
