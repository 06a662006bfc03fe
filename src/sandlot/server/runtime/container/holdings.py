"""What a frozen container's processes hold, as /proc shows it. All of this blocks."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_WATCHED_DEVICE = re.compile(rb"^inotify .* sdev:([0-9a-f]+) ", re.MULTILINE)
_PRIVATE = re.compile(rb"^(?:RssAnon|VmSwap):\s*(\d+) kB", re.MULTILINE)
_DELETED = b" (deleted)"


@dataclass(frozen=True, slots=True)
class Volume:
    device: str
    path: str


@dataclass(frozen=True, slots=True)
class Holdings:
    devices: frozenset[int]  # of every file and folder that is open, mapped or watched
    private_bytes: int  # a page that processes share after a fork counts for each
    deleted_bytes: int


def kernel_device(number: int) -> int:
    """From the kernel's own encoding."""
    return os.makedev(*divmod(number, 1 << 20))


def volumes(agent: int) -> dict[int, Volume]:
    """By device number. No other mount of a guest's is ext4."""
    found = {}
    for line in Path(f"/proc/{agent}/mountinfo").read_bytes().split(b"\n"):
        mount, _, source = line.partition(b" - ext4 ")
        if source:
            _, _, number, _, path, *_ = mount.split(b" ")
            path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), path)
            volume = Volume(source.split()[0].decode(), os.fsdecode(path[:512]))
            found[os.makedev(*map(int, number.split(b":")))] = volume
    return found


def of(pids: Iterable[int]) -> Holdings:
    devices: set[int] = set()
    deleted: dict[tuple[int, int], int] = {}
    private = 0
    for process in (Path(f"/proc/{pid}") for pid in pids):
        with suppress(FileNotFoundError, ProcessLookupError):  # a zombie
            private += sum(map(int, _PRIVATE.findall((process / "status").read_bytes()))) << 10
            for device, gone in _files(process):
                devices.add(device)
                if gone:
                    deleted[gone.st_dev, gone.st_ino] = gone.st_blocks * 512
    return Holdings(frozenset(devices), private, sum(deleted.values()))


def _files(process: Path) -> Iterator[tuple[int, os.stat_result | None]]:
    """Each one's device, and its status if it has been deleted."""
    for link in (process / "cwd", process / "root", *(process / "fd").iterdir()):
        status = link.stat()
        yield status.st_dev, None if status.st_nlink else status
        if not os.major(status.st_dev) and not status.st_size and link.name.isdecimal():
            for device in _WATCHED_DEVICE.findall((process / "fdinfo" / link.name).read_bytes()):
                yield kernel_device(int(device, 16)), None
    for line in (process / "maps").read_bytes().split(b"\n")[:-1]:
        span, _, _, device, *_ = line.split()
        name = "-".join(f"{int(end, 16):x}" for end in span.split(b"-"))
        gone = (process / "map_files" / name).stat() if line.endswith(_DELETED) else None
        yield os.makedev(*(int(number, 16) for number in device.split(b":"))), gone


def any_stopped(threads: Iterable[int]) -> bool:
    """A frozen thread's state does not show it."""
    waits = (Path(f"/proc/{thread}/wchan").read_text() for thread in threads)
    return any(wait.startswith(("do_signal_stop", "ptrace_stop")) for wait in waits)
