"""Starting a VM's QEMU, with its CPUs stopped. This blocks, and moves its thread's namespaces."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandlot.server import programs
from sandlot.server.runtime import MachineSpec, loop, runc
from sandlot.server.runtime.descriptors import closing, opened
from sandlot.server.runtime.host import Host
from sandlot.server.runtime.microvm import bundle, initrd, links, monitor, qemu
from sandlot.server.runtime.microvm.kernel import Kernel
from sandlot.server.runtime.microvm.machine import Vm

_STDERR, _MOST_COMPLAINTS = 2, 4096


@contextmanager
def stderr() -> Iterator[int]:
    """A file for QEMU's complaints, which cannot grow."""
    with closing(os.memfd_create("stderr", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)) as fd:
        os.ftruncate(fd, _MOST_COMPLAINTS)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
        yield fd


def complaint(stderr: int) -> str:
    lines = os.pread(stderr, _MOST_COMPLAINTS, 0).rstrip(b"\0").decode(errors="replace").split("\n")
    said = (x.removeprefix(f"{qemu.PROGRAM}: ") for x in lines if x and "warning:" not in x)
    return "; ".join(filter(str.isprintable, said))[:300]


def _make_direct(disk: int) -> bool:
    """From 9.1 on, QEMU takes a descriptor only if this flag is already as it wants it."""
    try:
        fcntl.fcntl(disk, fcntl.F_SETFL, os.O_DIRECT)
    except OSError:  # its filesystem has no direct I/O
        return False
    return True


def launch(
    host: Host, vm: Vm, spec: MachineSpec, kernel: Kernel, stderr: int, incoming: int | None
) -> None:
    home, hardware = vm.home, vm.plan.hardware
    # Highest first. The overlay refuses a layer twice, and the lower one would be hidden.
    images = [home.kit, *dict.fromkeys(reversed(spec.layers))]
    given = [stderr]

    def give(fd: int) -> int:
        given.append(fd)
        return _STDERR + len(given) - 1

    with ExitStack() as stack:
        stack.enter_context(host.stage.empty_bundle())
        taps = stack.enter_context(links.new_network(host.net_namespace))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(monitor.ADDRESS)
        listener.listen(128)  # each server that starts while it is frozen leaves one there
        disk = stack.enter_context(loop.opened_alone(home.disk))
        fds = qemu.Descriptors(
            monitor=give(listener.fileno()),
            disk=give(disk),
            direct=_make_direct(disk),
            taps=[*map(give, taps)],
            images=[give(stack.enter_context(opened(image))) for image in images],
            incoming=None if incoming is None else give(incoming),
        )
        bundle.add_kernel(kernel.image)
        initrd.write(bundle.inside(qemu.INITRD), kernel, spec.agent)
        command = [programs.find(qemu.PROGRAM), *qemu.arguments(spec, hardware, fds)]
        bundle.configure(spec, hardware, command, f"{host.cgroups.oci_path}/{spec.name}")
        runc.call(home, "run", "--no-new-keyring", *runc.start_options(home.qemu_pid), fds=given)
    vm.find_process(int(home.qemu_pid.read_text()))
    host.limit_parent()
    vm.cgroup.limit_memory(bundle.memory_limit(hardware))
    vm.cgroup.limit_cpu(hardware.size.cpus)
    vm.screen_uplink(spec.screen)
