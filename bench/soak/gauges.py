"""What the server and the host hold while no sandbox is in use."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
MEMORY_SLACK = 2  # MiB. Python takes its heap from the system 1 MiB at a time.
WARMING_UP = 1500  # lifecycles after the first reading, in which SQLite's cache fills
DESCRIPTOR_SLACK = 4


@dataclass(frozen=True)
class Reading:
    lifecycles: int
    memory: float  # MiB
    descriptors: int
    threads: int
    dying_cgroups: int
    # These are the whole host's, so they are shown and not judged.
    memory_cgroups: int
    loop_devices: int
    slab: float  # MiB that cannot be reclaimed
    load: float

    HEADS = (
        "Lifecycles",
        "Server's MiB",
        "Descriptors",
        "Threads",
        "Dying cgroups",
        "Host's memory cgroups",
        "Host's loop devices",
        "Host's slab, MiB",
        "Load",
    )


def _field(path, name):
    return int(Path(path).read_text().partition(name)[2].split()[0])


def _targets(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            yield str(link.readlink())


def _descriptors(server, ports):
    """Less one for each connection that this process keeps open to it."""
    ours, kept = set(_targets("self")), 0
    for line in Path("/proc/self/net/tcp").read_text().splitlines()[1:]:
        _, _, remote, state, *_, inode = line.split()[:10]
        established = state == "01" and int(remote[-4:], 16) in ports
        kept += established and f"socket:[{inode}]" in ours
    return len([*_targets(server.process.pid)]) - kept


def read(server, ports, lifecycles):
    stats = [x / "cgroup.stat" for x in server.cgroups() if (x / "cgroup.stat").exists()]
    table = [line.split() for line in Path("/proc/cgroups").read_text().splitlines()]
    return Reading(
        lifecycles,
        server.memory("RssAnon") / MIB,  # the kernel drops mapped files' pages, which hides growth
        # The lowest of a few, since its periodic work opens files for a moment.
        min(_descriptors(server, ports) for _ in range(5)),
        _field(f"/proc/{server.process.pid}/status", "Threads:"),
        sum(_field(each, "nr_dying_descendants") for each in stats),
        sum(int(row[2]) for row in table if row[0] == "memory"),
        len([*Path("/sys/block").glob("loop*/loop")]),
        _field("/proc/meminfo", "SUnreclaim:") / 1024,
        os.getloadavg()[0],
    )


def growth(readings):
    """What has not stayed flat. A run that ends while it is warming up says nothing of memory."""
    last = readings[-1]
    warm = [each for each in readings if each.lifecycles >= readings[0].lifecycles + WARMING_UP]
    if warm and (more := last.memory - warm[0].memory) > MEMORY_SLACK:
        yield f"the server's memory grew by {more:.1f} MiB after {warm[0].lifecycles} lifecycles"
    first = readings[len(readings) // 4]
    if (more := last.descriptors - first.descriptors) > DESCRIPTOR_SLACK:
        yield f"the server's descriptors grew by {more} after {first.lifecycles} lifecycles"


def leaks(server):
    """Traces of any sandbox, beyond those of the pool."""
    pool = server.machines()
    if len(pool) != server.settings["pool_size"]:
        return [f"{len(pool)} sandboxes have folders"]
    found = [each for each in server.traces() if not any(name in each for name in pool)]
    return found + [f"file {path}" for path in server.data_dir.glob("snapshots/*")]
