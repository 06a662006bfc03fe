"""The `base` template, bootstrapped from Debian's packages."""

import logging
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.blobs import Blobs
from sandlot.server.folder import DataFolder
from sandlot.server.model import MIB, Build
from sandlot.server.templates import apt

NAME = "base"

_SUITE = "trixie"
_PACKAGES = """
    passwd sudo ca-certificates netbase tzdata procps iproute2 less nano jq unzip curl git
    build-essential python3 python3-dev python3-pip python3-venv python-is-python3 nodejs npm
"""
_DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/locale/*/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
)
_NEEDS_MB = 2500
_ENV = {"LANG": "C.UTF-8"}
_FILES = {
    # mmdebstrap copies the host's hostname and resolver.
    "etc/hostname": "e2b.local\n",
    "etc/resolv.conf": "nameserver 127.0.0.1\n",
    "etc/hosts": "127.0.0.1 localhost\n127.0.1.1 e2b.local e2b\n::1 localhost ip6-localhost\n",
    "etc/default/locale": "LANG=C.UTF-8\n",
    # CRIU cannot save the terminal that sudo would put between itself and its command.
    "etc/sudoers.d/user": "user ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults !use_pty\n",
    "etc/pip.conf": "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n",
    "etc/profile.d/00-sandlot.sh": (
        "# /etc/profile has just reset PATH. Put back the one that this command was given.\n"
        'if [ -n "${SANDLOT_PATH-}" ]; then PATH=$SANDLOT_PATH; fi\n'
        "unset SANDLOT_PATH\n"
    ),
}

log = logging.getLogger(__name__)


def build(folder: DataFolder, layers: Blobs, mirror: str | None) -> Build:
    """Takes a minute or two. Call it from the main thread: mmdebstrap dies with its caller."""
    if shutil.disk_usage(folder.root).free < _NEEDS_MB * MIB:
        raise SetupError(
            f"building the base template needs {_NEEDS_MB} MiB free in {folder.root}",
            "Free some space, or choose another --data-dir.",
        )
    log.info("building the base template; this happens once and takes a few minutes")
    began, build_id = time.monotonic(), str(uuid.uuid4())
    root, image = folder.scratch / "base", folder.scratch / "base.erofs"
    try:
        _bootstrap(root, mirror)
        _furnish(root, build_id)
        log.info("packing the base template")
        programs.run("mkfs.erofs", "--quiet", image, root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
    layer = layers.add(image)
    log.info("built the base template in %.0f s", time.monotonic() - began)
    return Build(build_id, NAME, NAME, (layer,), _ENV, user="user", workdir=None)


def _bootstrap(root: Path, mirror: str | None) -> None:
    host = apt.host_sources()
    sources = [mirror or host.mirror] if mirror or host.mirror else []
    if sources and host.security and not mirror:
        sources.append(f"deb {host.security} {_SUITE}-security main")
    command = [
        # However the server ends, these take every process and mount of the build with them.
        *(programs.find("setpriv"), "--pdeathsig=KILL"),
        *(programs.find("unshare"), "--mount", "--pid", "--kill-child", "--mount-proc"),
        *(programs.find("mmdebstrap"), "--mode=root", "--variant=apt"),
        f"--include={','.join(_PACKAGES.split())}",
        '--aptopt=Acquire::Retries "3"',
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        '--customize-hook=chroot "$1" useradd --create-home --shell /bin/bash --groups sudo user',
        *(_SUITE, str(root), *filter(None, sources)),
    ]
    env = ({"http_proxy": host.proxy} if host.proxy else {}) | dict(os.environ)
    env["PATH"] = f"{env.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env, check=False
    )
    if result.returncode != 0:
        raise SetupError(
            "mmdebstrap could not build the base template; its own output is above",
            f"It needs a Debian mirror (set SANDLOT_DEBIAN_MIRROR) and a debian-archive-keyring "
            f"that knows Debian {_SUITE}.",
        )


def _furnish(root: Path, build_id: str) -> None:
    identity = f"ENV_ID={NAME}\nTEMPLATE_ID={NAME}\nBUILD_ID={build_id}\n"
    for name, content in (_FILES | {".e2b": identity}).items():
        (root / name).unlink(missing_ok=True)  # a symlink would be followed on the host
        (root / name).write_text(content)
    (root / "etc/sudoers.d/user").chmod(0o440)

    # A mirror's address may hold the host's password.
    sources = root / "etc/apt/sources.list"
    sources.write_text(re.sub(r"://[^/\s]*@", "://", sources.read_text()))

    # So that `pip install` and `npm install -g` work for any user.
    (root / "code").mkdir()
    for folder in (root / "code", root / "usr/local", *(root / "usr/local").rglob("*")):
        if not folder.is_symlink() and folder.is_dir():
            folder.chmod(0o777)
