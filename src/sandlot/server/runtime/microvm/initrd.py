"""A VM's initramfs: the agent's binary as its init, and the modules that find its disks."""

import stat
from collections.abc import Iterator
from pathlib import Path

from sandlot.server.runtime.microvm.kernel import Kernel


def write(target: Path, kernel: Kernel, agent: Path) -> None:
    with target.open("wb") as archive:
        for number, (name, mode, content) in enumerate(_members(kernel, agent), 1):
            # The kernel's Documentation/driver-api/early-userspace/buffer-format.rst has these.
            fields = number, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0
            header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
            for part in (header.encode(), content):
                archive.write(part + bytes(-len(part) % 4))


def _members(kernel: Kernel, agent: Path) -> Iterator[tuple[str, int, bytes]]:
    file, folder = stat.S_IFREG | 0o755, stat.S_IFDIR | 0o755
    yield "init", file, agent.read_bytes()
    yield "sbin", folder, b""
    yield "sbin/modprobe", stat.S_IFLNK | 0o777, b"/init"
    yield "modules", folder, b""
    for module in kernel.first_modules.iterdir():
        yield f"modules/{module.name}", file, module.read_bytes()
    yield "TRAILER!!!", 0, b""
