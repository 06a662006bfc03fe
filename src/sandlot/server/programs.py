"""The host's programs that the server runs."""

import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from sandlot._local import SetupError

# Each program's Debian and Ubuntu package, then any others that it needs for our use of it.
PACKAGES = {
    "runc": "runc",
    "mkfs.ext4": "e2fsprogs",
    "mmdebstrap": "mmdebstrap debian-archive-keyring gpg mount",
    "cc": "gcc libc6-dev",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}
VM_PACKAGES = {"qemu-system-x86_64": "qemu-system-x86", "depmod": "kmod", "dpkg-deb": "dpkg"}
OPTIONAL = {"mmdebstrap"}  # without it, `base` is built from an image
LIBRARY_PACKAGES = ("libnftables1",)
OWN_CRIU = Path("/usr/local/lib/sandlot-criu/criu")  # where scripts/install-criu puts one
# Only the wheels that scripts/release builds for Linux have one.
PREBUILT_AGENT = Path(__file__).parents[1] / "_prebuilt" / f"agent-{platform.machine()}"


def installed(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def wanted() -> list[str]:
    """The compiler is only for the agent."""
    return [name for name in PACKAGES if name != "cc" or not PREBUILT_AGENT.exists()]


def wanted_packages() -> list[str]:
    """Leaves out the package of a program that is here already: Debian's runc evicts Docker's."""
    packages = [*LIBRARY_PACKAGES]
    for name in wanted():
        own, *others = PACKAGES[name].split()
        packages += others if installed(name) else [own, *others]
    return list(dict.fromkeys(packages))


@cache
def find(name: str) -> str:
    if path := installed(name):
        return path
    packages = (PACKAGES | VM_PACKAGES)[name]
    raise SetupError(f"{name} is not installed", f"Run: sudo apt-get install {packages}")


def find_criu(chosen: Path | None) -> Path:
    if chosen and not chosen.is_file():
        raise SetupError(f"the setting criu names {chosen}, which is not there")
    if path := chosen or (OWN_CRIU if OWN_CRIU.exists() else installed("criu")):
        return Path(path).absolute()
    raise SetupError("CRIU is not installed")


def run(name: str, *arguments: str | Path, hint: str = "") -> None:
    result = subprocess.run(
        [find(name), *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if result.returncode != 0:
        output = (result.stderr or result.stdout).decode(errors="replace").strip()[-2000:]
        raise SetupError(f"{name} failed: {output}", hint)
