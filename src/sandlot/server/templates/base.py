"""The `base` template, bootstrapped from Debian's packages."""

import asyncio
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
from sandlot.server.layers import workers
from sandlot.server.model import MIB, Build
from sandlot.server.templates import apt, furniture
from sandlot.server.templates.names import BASE

SUITE = "trixie"
PACKAGES = """
    passwd sudo mount ca-certificates netbase tzdata procps iproute2 less nano jq unzip curl git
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
ENV = {"LANG": "C.UTF-8"}
FILES = {
    **furniture.NAMES,  # mmdebstrap copies the host's
    **furniture.LOGIN,
    "/etc/resolv.conf": "nameserver 127.0.0.1\n",
    "/etc/default/locale": "LANG=C.UTF-8\n",
    "/etc/pip.conf": "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n",
}

log = logging.getLogger(__name__)


def require_room(folder: DataFolder) -> None:
    if shutil.disk_usage(folder.root).free < _NEEDS_MB * MIB:
        raise SetupError(
            f"building the base template needs {_NEEDS_MB} MiB free in {folder.root}",
            "Free some space, or choose another --data-dir.",
        )


def build(folder: DataFolder, layers: Blobs, mirror: str | None) -> Build:
    """Takes a minute or two. Call it from the main thread: mmdebstrap dies with its caller."""
    programs.find("mmdebstrap")
    log.info("building the base template; this happens once and takes a few minutes")
    began, build_id = time.monotonic(), str(uuid.uuid4())
    root, image = folder.scratch / "base", folder.scratch / "base.erofs"
    try:
        _bootstrap(root, mirror)
        _furnish(root, build_id)
        log.info("packing the base template")
        asyncio.run(_pack(root, image))
    finally:
        shutil.rmtree(root, ignore_errors=True)
    layer = layers.add(image)
    log.info("built the base template in %.0f s", time.monotonic() - began)
    return Build(build_id, BASE, BASE, (layer,), ENV, user="user", workdir=None)


async def _pack(root: Path, image: Path) -> None:
    folder = os.open(root, os.O_DIRECTORY)
    try:
        await workers.run(
            workers.LAYERS,
            "pack_a_folder",
            inside=folder,
            first_id=0,
            omit=[],
            stubs=[],
            target=workers.Output(image),
            max_bytes=_NEEDS_MB * MIB,
        )
    finally:
        os.close(folder)


def _bootstrap(root: Path, mirror: str | None) -> None:
    host = apt.host_sources()
    sources = [mirror or host.mirror] if mirror or host.mirror else []
    if sources and host.security and not mirror:
        sources.append(f"deb {host.security} {SUITE}-security main")
    command = [
        # However the server ends, these take every process and mount of the build with them.
        *(programs.find("setpriv"), "--pdeathsig=KILL"),
        *(programs.find("unshare"), "--mount", "--pid", "--kill-child", "--mount-proc"),
        *(programs.find("mmdebstrap"), "--mode=root", "--variant=apt"),
        f"--include={','.join(PACKAGES.split())}",
        '--aptopt=Acquire::Retries "3"',
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        '--customize-hook=chroot "$1" useradd --create-home --shell /bin/bash --groups sudo user',
        *(SUITE, str(root), *filter(None, sources)),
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
            f"that knows Debian {SUITE}.",
        )


def _furnish(root: Path, build_id: str) -> None:
    for name, content in (FILES | furniture.identity(BASE, build_id)).items():
        (path := root / name[1:]).unlink(missing_ok=True)  # a symlink would be followed on the host
        path.write_text(content)
        path.chmod(furniture.mode_of(name))

    # A mirror's address may hold the host's password.
    sources = root / "etc/apt/sources.list"
    sources.write_text(re.sub(r"://[^/\s]*@", "://", sources.read_text()))

    # So that `pip install` and `npm install -g` work for any user.
    (root / "code").mkdir()
    for folder in (root / "code", root / "usr/local", *(root / "usr/local").rglob("*")):
        if not folder.is_symlink() and folder.is_dir():
            folder.chmod(0o777)
