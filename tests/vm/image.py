"""The VM's root disk, kernel and initrd. They hold nothing of the checkout, so they are cached."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from sandlot.server import programs
from sandlot.server.templates import apt
from tests import harness

CHECKOUT = "/srv/sandlot"  # where the VM mounts its second disk

_SUITE, _PYTHON = "bookworm", "3.11"
_SITE = f"usr/local/lib/python{_PYTHON}/dist-packages"
_SYSTEM = "linux-image-cloud-amd64 systemd-sysv udev dbus python3 ca-certificates"
_TEST_LIBRARIES = ("e2b", "httpx", "pytest", "pytest-asyncio", "pytest-timeout")
_FILES = {
    "etc/hostname": "vm\n",
    "etc/hosts": "127.0.0.1 localhost vm\n",
    "etc/resolv.conf": "",
    "etc/fstab": f"/dev/vda / ext4 defaults\n/dev/vdb {CHECKOUT} ext4 noinit_itable\n",
    f"{_SITE}/sandlot.pth": f"{CHECKOUT}/src\n",
    "etc/systemd/system/checks.service": f"""\
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
WorkingDirectory={CHECKOUT}
ExecStart=/bin/sh run
""",
}


def cached():
    """A folder with `root.ext4`, `vmlinuz` and `initrd.img`, kept until its recipe changes."""
    requirements = _requirements()
    recipe = Path(__file__).read_text() + repr(
        (requirements, programs.PACKAGES, programs.LIBRARY_PACKAGES)
    )
    folder = harness.CACHE / f"vm-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    harness.CACHE.mkdir(parents=True, exist_ok=True)
    with (harness.CACHE / "vm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for stale in harness.CACHE.glob("vm-*"):
                shutil.rmtree(stale)
            draft = harness.CACHE / "vm-draft"
            draft.mkdir()
            _build(draft, requirements)
            draft.rename(folder)
    return folder


def make_disk(content, disk, size):
    subprocess.run(["mkfs.ext4", "-q", "-m", "0", "-d", content, disk, size], check=True)


def _requirements():
    """What the server and the checks import, at the versions that are installed here."""
    project = tomllib.loads((harness.REPO / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, (*project["dependencies"], *_TEST_LIBRARIES))
    return [
        f"{each.name}[{','.join(sorted(each.extras))}]=={version(each.name)}" for each in wanted
    ]


def _build(folder, requirements):
    print("test-vm: building the VM's disk; this happens once", flush=True)
    root = folder / "root"
    _bootstrap(root)
    _install_libraries(root, requirements)
    subprocess.run([harness.REPO / "scripts/install-criu", root], check=True)
    (root / CHECKOUT[1:]).mkdir()
    for name, content in _FILES.items():
        (root / name).unlink(missing_ok=True)  # a symlink would be followed on the host
        (root / name).write_text(content)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
    make_disk(root, folder / "root.ext4", "2G")
    shutil.rmtree(root)


def _bootstrap(root):
    host = apt.host_sources()
    mirror = os.getenv("SANDLOT_DEBIAN_MIRROR") or host.mirror
    packages = " ".join((_SYSTEM, *programs.PACKAGES.values(), *programs.LIBRARY_PACKAGES)).split()
    command = [
        # However the build ends, these take its processes and mounts with them.
        *("setpriv", "--pdeathsig=KILL"),
        *("unshare", "--mount", "--pid", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--mode=root", "--variant=apt", f"--include={','.join(packages)}"),
        *('--aptopt=Acquire::Retries "3"', "--dpkgopt=force-unsafe-io"),
        *filter(None, (_SUITE, root, mirror)),
    ]
    env = ({"http_proxy": host.proxy} if host.proxy else {}) | dict(os.environ)
    subprocess.run(command, stdin=subprocess.DEVNULL, env=env, check=True)


def _install_libraries(root, requirements):
    """Wheels for the VM's Python, whichever the host has. Compiling them in the VM is slow."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--root-user-action=ignore", "--no-warn-conflicts", "--no-compile"]
    pip += [f"--python-version={_PYTHON}", "--only-binary=:all:", f"--target={root / _SITE}"]
    subprocess.run([*pip, *requirements], check=True)
    subprocess.run(
        ["chroot", root, "/usr/bin/python3", "-m", "compileall", "-q", _SITE], check=True
    )
