"""QEMU's command line: the virtual hardware. Saved memory fits only the hardware that it had."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sandlot.server.model import Size
from sandlot.server.runtime import MachineSpec
from sandlot.server.runtime.loop import BLOCK_SIZE
from sandlot.server.runtime.microvm import links

PROGRAM = "qemu-system-x86_64"
CONSOLE = "console"
CONSOLE_BYTES = 1 << 14
TRANSLATION_MB = 128  # an emulator's cache of translated code
# In QEMU's own root.
KERNEL, INITRD, VOLUMES = "/vmlinuz", "/initrd", "/volumes"
# The machine has 24 places for devices, and five are taken. Only a deeper template needs a PCI bus.
_PLAIN_DISKS = 19


@dataclass(frozen=True, slots=True)
class Hardware:
    size: Size
    emulated: bool
    has_share: bool  # for volumes. A VM without any is spared QEMU's file server.


@dataclass(frozen=True, slots=True)
class Descriptors:
    """By their numbers in QEMU, which can open nothing of the sandbox's itself."""

    monitor: int
    disk: int
    direct: bool  # `disk` has O_DIRECT
    taps: Sequence[int]
    images: Sequence[int]
    incoming: int | None


@cache
def _host_tsc_khz() -> int:
    """An emulated guest reads the host's counter. Linux gives twice its rate as bogomips."""
    found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(found[1]) * 500) if found else 0


def _kernel_options(spec: MachineSpec, emulated: bool) -> str:
    # A panic, and the init's own halt, reset the machine, which QEMU takes as its end.
    options = "console=ttyS0 quiet loglevel=2 panic=-1 reboot=t i8042.noaux i8042.nokbd"
    if emulated:  # on a busy host it could not measure its clock. There is no real CPU to guard.
        options += f" tsc_early_khz={_host_tsc_khz()} tsc=reliable nosoftlockup"
        options += " mitigations=off cryptomgr.notests"
    # The kernel passes these on to the init.
    return (
        f"{options} processes={spec.max_processes} shm_mb={spec.size.memory_mb // 2} "
        f"for_layer={int(spec.for_layer)}"
    )


def _disks(fds: Descriptors) -> list[str]:
    """The init knows them by serial: `own`, and the images' numbers."""
    # Its own is direct, or each block would be cached twice. What it deletes goes back to the host.
    drives = {"own": (fds.disk, f"cache.direct={'on' if fds.direct else 'off'},discard=unmap")}
    drives |= {str(number): (fd, "read-only=on") for number, fd in enumerate(fds.images)}
    block = f"logical_block_size={BLOCK_SIZE},physical_block_size={BLOCK_SIZE},werror=report"
    words = []
    for index, (serial, (fd, options)) in enumerate(drives.items()):
        kind = "virtio-blk-device" if index < _PLAIN_DISKS else "virtio-blk-pci"
        words += [
            *("-add-fd", f"fd={fd},set={fd}"),
            *("-blockdev", f"file,node-name=fd{fd},filename=/dev/fdset/{fd},locking=off,{options}"),
            *("-device", f"{kind},drive=fd{fd},serial={serial},{block}"),
        ]
    return words


def arguments(spec: MachineSpec, hardware: Hardware, fds: Descriptors) -> list[str]:
    if hardware.emulated:  # the oldest CPU that today's wheels run on is the quickest to emulate
        # With a thread for each CPU, QEMU 7.2 can run stale code while a kernel patches itself.
        words = ["-accel", f"tcg,thread=single,tb-size={TRANSLATION_MB}", "-cpu", "Westmere"]
    else:
        words = ["-accel", "kvm", "-cpu", "host,vmx=off,svm=off"]
    words += [
        *("-nodefaults", "-no-user-config", "-display", "none", "-S"),
        *("-machine", f"microvm,rtc=on,pcie={'on' if len(fds.images) >= _PLAIN_DISKS else 'off'}"),
        *("-global", "virtio-mmio.force-legacy=false"),
        *("-smp", str(hardware.size.cpus), "-m", f"{hardware.size.memory_mb}M"),
        *("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
        # It outlives its guest, so that the server can read why that ended.
        *("-action", "reboot=shutdown,shutdown=pause"),
        *(
            "-chardev",
            f"ringbuf,id={CONSOLE},size={CONSOLE_BYTES}",
            "-serial",
            f"chardev:{CONSOLE}",
        ),
        *("-chardev", f"socket,id=monitor,fd={fds.monitor},server=on,wait=off"),
        *("-mon", "chardev=monitor,mode=control"),
        *("-kernel", KERNEL, "-initrd", INITRD),
        *("-append", _kernel_options(spec, hardware.emulated)),
        *_disks(fds),
    ]
    for link, tap in zip(links.LINKS, fds.taps, strict=True):
        words += ["-netdev", f"tap,id={link.name},fd={tap}"]
        words += ["-device", f"virtio-net-device,netdev={link.name},mac={link.guest_mac}"]
    words += ["-device", "virtio-rng-device"]
    words += ["-device", "virtio-balloon-device,free-page-reporting=on"]
    if hardware.has_share:
        share = f"local,id=volumes,path={VOLUMES},security_model=passthrough,multidevs=remap"
        words += ["-fsdev", share, "-device", "virtio-9p-device,fsdev=volumes,mount_tag=volumes"]
    return words if fds.incoming is None else [*words, "-incoming", f"fd:{fds.incoming}"]
