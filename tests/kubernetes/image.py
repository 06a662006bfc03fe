"""Builds deploy/Dockerfile with no registry, on a Debian that is bootstrapped here.

    python -m tests.kubernetes.image FOLDER

It leaves sandlot.tar and pause.tar there.
"""

import ast
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from sandlot.server.templates import apt, base
from tests import harness
from tests.templates.buildah import Buildah
from tests.templates.images import TOOLS

REPOSITORY, TAG = "localhost/sandlot", "test"
PAUSE = "localhost/pause:test"
_PIP_SETTINGS = ("index-url", "extra-index-url", "find-links", "trusted-host", "proxy")
_AUTHORITIES = "/run/host-authorities.pem"


def _output(*command):
    return subprocess.check_output(command, text=True)


def _bootstrap(archive):
    """What the default base image holds: Debian's required packages, and apt."""
    host = apt.host_sources()
    mirror = os.getenv("SANDLOT_DEBIAN_MIRROR") or host.mirror
    command = ["mmdebstrap", "--mode=root", "--variant=minbase", "--dpkgopt=force-unsafe-io"]
    command += ["--include=ca-certificates"] if mirror.startswith("https:") else []
    env = ({"http_proxy": host.proxy} if host.proxy else {}) | dict(os.environ)
    env["TMPDIR"] = str(archive.parent)
    subprocess.run([*command, "--quiet", base.SUITE, archive, mirror], env=env, check=True)


def _host_settings(folder):
    """Options that lend each RUN the host's mirrors and authorities. None stays in the image."""
    pip = {}
    for line in _output(sys.executable, "-m", "pip", "config", "list").splitlines():
        key, _, value = line.partition("=")
        if (name := key.rpartition(".")[2]) in _PIP_SETTINGS:
            pip.setdefault(name, " ".join(ast.literal_eval(value).split()))  # variables come first
    words = (word.removeprefix("file://") for value in pip.values() for word in value.split())
    # An index on disk may link to files beside it.
    local = {Path(x) for x in words if x.startswith("/") and Path(x).exists()}
    mounts = {x: x for x in (x.parent if x.name == "simple" else x for x in local)}

    pip["cert"] = _AUTHORITIES
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in pip.items()))
    fetching = ("Acquire::http", "Acquire::Check-", "Acquire::Retries")
    lines = [x for x in _output("apt-config", "dump").splitlines() if x.startswith(fetching)]
    lines += ['Acquire::Languages "none";', f'Acquire::https::CaInfo "{_AUTHORITIES}";\n']
    (folder / "apt.conf").write_text("\n".join(lines))
    mounts["/etc/pip.conf"] = folder / "pip.conf"
    mounts["/etc/apt/apt.conf.d/99host"] = folder / "apt.conf"
    mounts[_AUTHORITIES] = ssl.get_default_verify_paths().cafile
    return [f"--volume={source}:{target}:ro" for target, source in mounts.items()]


def build(folder):
    work = folder / "work"
    buildah = Buildah(work / "buildah")

    def from_scratch(name, *lines):
        (work / name / "Dockerfile").write_text("\n".join(["FROM scratch", *lines]))
        return buildah.build(work / name / "Dockerfile", work / name, {}, f"--tag={name}")

    for name in ("debian", "pause"):
        (work / name).mkdir()
    shutil.copy(TOOLS / "usr/bin/busybox", work / "pause")
    pause = from_scratch("pause", "COPY busybox /", 'ENTRYPOINT ["/busybox", "sleep", "inf"]')
    buildah.save(pause, folder / "pause.tar", PAUSE)

    _bootstrap(work / "debian/root.tar")
    path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    from_scratch("debian", "ADD root.tar /", f"ENV PATH={path}")
    recipe = harness.REPO / "deploy/Dockerfile"
    options = ["--jobs=2", f"--ignorefile={recipe}.dockerignore", *_host_settings(work)]
    proxies = {k: v for k, v in os.environ.items() if k.lower().endswith(("p_proxy", "s_proxy"))}
    image = buildah.build(recipe, harness.REPO, {"BASE": "localhost/debian"} | proxies, *options)
    buildah.save(image, work / "sandlot.tar", f"{REPOSITORY}:{TAG}")
    (work / "sandlot.tar").rename(folder / "sandlot.tar")
    shutil.rmtree(work)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
