"""The host's side of scripts/test-vm: runs the checks in the VM and fails unless they pass."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from sandlot.server.agent import binary
from sandlot.server.blobs import Blobs
from sandlot.server.folder import DataFolder
from tests import harness
from tests.vm import image

_SECONDS = 1800
_COPIED = ("examples", "guest", "src", "tests")
_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 panic=-1 fsck.mode=skip systemd.unit=checks.service"
    " systemd.getty_auto=no systemd.show_status=no systemd.journald.forward_to_console=yes"
    " no_timer_check"  # it fails if the host is busy
    # For speed. QEMU translates code anew at each address where it is mapped.
    " mitigations=off norandmaps"
)
# With a thread for each CPU, QEMU 7.2 now and then runs a breakpoint that the kernel has already
# taken out of its own code. With one thread for both, the checks would take too long.
_EMULATORS_FAULT = re.compile(r"int3: 0000 \[#1\]")


def main(pytest_arguments):
    system = image.cached()
    if pytest_arguments == ["--build-only"]:
        return
    with tempfile.TemporaryDirectory(prefix="boot-", dir=harness.CACHE) as name:
        work = Path(name)
        _lay_out_checkout(work / "checkout", pytest_arguments)
        image.make_disk(work / "checkout", work / "checkout.ext4", "4G")
        _boot(system, work)
        console = (work / "console").read_text(errors="replace")
        if not (work / "status").read_text() and _EMULATORS_FAULT.search(console):
            print("test-vm: the emulator made the kernel panic", flush=True)
            _boot(system, work)
        if not (status := (work / "status").read_text().strip()):
            _fail(work, "the VM stopped before the checks had finished")
        if status != "0":
            _fail(work, f"pytest exited with status {status}")


def _boot(system, work):
    print("test-vm: booting", flush=True)
    try:
        subprocess.run(
            _qemu(system), cwd=work, stdin=subprocess.DEVNULL, timeout=_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        _fail(work, f"the checks did not finish in {_SECONDS} s")


def _lay_out_checkout(folder, pytest_arguments):
    """The working tree, the base template that the host built, and the script that the VM runs."""
    for name in _COPIED:
        shutil.copytree(harness.REPO / name, folder / name)
    shutil.copy(harness.REPO / "pyproject.toml", folder)
    seed = DataFolder(folder / ".cache" / harness.seed().name)
    shutil.copytree(
        harness.seed(),
        seed.root,
        ignore=shutil.ignore_patterns("*.ext4"),
        copy_function=lambda source, target: Path(target).hardlink_to(source),
    )
    with seed.lock():  # if the seed's agent is stale, each server in the VM would compile its own
        binary.install(seed, Blobs(seed.agents), None)
    pytest = [
        *("python3", "-m", "pytest", "tests/vm", "-o", "python_files=check_*.py", "--verbose"),
        # Otherwise pytest rewrites the assertions in every module of each package with a plugin.
        *("--disable-plugin-autoload", "-p", "timeout", "-p", "asyncio", "-p", "tests.forking"),
        *("--color=no", "--timeout=700", f"--basetemp={image.CHECKOUT}/tmp", *pytest_arguments),
    ]
    (folder / "run").write_text(
        "exec >/dev/ttyS1 2>&1\n"
        "stty -F /dev/ttyS1 -onlcr cols 120\n"
        "uname -sr; systemctl --version | head -1; runc --version | head -1\n"
        f"{shlex.join(pytest)}\n"
        "echo $? >/dev/ttyS2\n"
        "stty -F /dev/ttyS1 onlcr\n"  # waits for the output to drain
    )


def _qemu(system):
    return [
        *("setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-nodefaults", "-no-reboot"),
        *("-accel", "tcg", "-smp", "2", "-m", "2G", "-display", "none", "-nic", "none"),
        *("-kernel", system / "vmlinuz", "-initrd", system / "initrd.img"),
        *("-append", _KERNEL_OPTIONS, "-device", "virtio-rng-pci"),
        *("-drive", f"file={system}/root.ext4,format=raw,if=virtio,snapshot=on"),
        *("-drive", "file=checkout.ext4,format=raw,if=virtio,snapshot=on"),
        *("-serial", "file:console", "-serial", "stdio", "-serial", "file:status"),
    ]


def _fail(work, reason):
    console = (work / "console").read_text(errors="replace").splitlines()
    sys.exit(
        "\n".join((*console[-60:], f"test-vm: {reason}; the end of the VM's console is above"))
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the disk is removed
    main(sys.argv[1:])
