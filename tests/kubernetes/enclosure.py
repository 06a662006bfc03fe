"""Runs these tests in namespaces and cgroups of their own, while the image is built beside them.

    python -m tests.kubernetes.enclosure [PYTEST'S ARGUMENTS]

However it ends, the kernel takes every process, mount, link and firewall rule with the namespaces.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests import harness

FOLDER = "KUBERNETES_TESTS_FOLDER"
_CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child")
_CONTAINED += ("--mount-proc",)
_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def cgroups(name):
    """In each hierarchy, beneath our own. On v2 that one holds processes, so beneath the root."""
    own = dict(x.split(":", 2)[1:] for x in Path("/proc/self/cgroup").read_text().splitlines())
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        return [Path("/sys/fs/cgroup", name)]
    folders = {x: x.removeprefix("name=") or "unified" for x in own}
    above = (Path("/sys/fs/cgroup", folder, own[x][1:]) for x, folder in folders.items())
    return [each / name for each in above if each.exists()]


def make_cgroup(group):
    group.mkdir()
    for file in ("cpuset.cpus", "cpuset.mems"):  # v1 admits no process until they are set
        if (group / "tasks").exists() and (group / file).exists():
            (group / file).write_text((group.parent / file).read_text())


def _remove_cgroups(name):
    def removed():
        groups = [Path(x) for top in cgroups(name) for x, _, _ in os.walk(top, topdown=False)]
        for group in groups:
            with suppress(OSError):
                if (group / "freezer.state").exists():  # or its processes cannot die
                    (group / "freezer.state").write_text("THAWED")
                group.rmdir()
        return not groups

    harness.eventually(removed, 60)


def _start(stack, *command, **options):
    process = subprocess.Popen([*_CONTAINED, *command], stdin=subprocess.DEVNULL, **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def main():
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="sandlot-kubernetes-", dir="/var/tmp"))
        stack.callback(shutil.rmtree, folder)
        stack.callback(_remove_cgroups, folder.name)
        (folder / "image").mkdir()
        build = '"$0" -m tests.kubernetes.image "$1"; touch "$1/ended"'
        _start(stack, "sh", "-c", build, sys.executable, folder / "image")
        harness.seed()  # while there is a network
        pytest = sys.executable, "-m", "pytest", "tests/kubernetes", f"--basetemp={folder}/tests"
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        tests = _start(stack, "--net", *pytest, *sys.argv[1:], env=env | {FOLDER: str(folder)})
        try:
            return tests.wait()
        finally:
            for number in _SIGNALS:  # so that a second one does not cut the cleaning short
                signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    sys.exit(main())
