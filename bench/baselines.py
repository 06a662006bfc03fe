"""What the same work costs without Sandlot, on the base template's own files."""

import json
import os
import subprocess
import time

from tests import harness

WORK = ["/bin/bash", "-lc", "true"]
_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def _run(*command):
    subprocess.run(command, env=_ENV, stdin=subprocess.DEVNULL, check=True)


class Baselines:
    def __init__(self, folder):
        self._bundle = folder
        self._root = folder / "rootfs"
        self._root.mkdir(parents=True)
        (layer,) = (harness.seed() / "layers").iterdir()
        _run("mount", "-t", "erofs", "-o", "ro,loop", layer, self._root)
        _run("runc", "spec", "--bundle", folder)
        spec = json.loads((folder / "config.json").read_text())
        spec["process"] |= {"args": WORK, "terminal": False}
        (folder / "config.json").write_text(json.dumps(spec))

    def close(self):
        _run("umount", self._root)

    def s(self):
        """The floor for a command: chroot, with no isolation."""
        return timed(_run, "chroot", self._root, *WORK)

    def r(self):
        """A bare container: runc with its stock spec."""
        name = f"sandlot-baseline-{os.getpid()}"
        return timed(_run, "runc", "run", "--bundle", self._bundle, name)

    def cp(self, source):
        copy = source.with_name("copy")
        seconds = timed(_run, "cp", "--reflink=never", source, copy)
        copy.unlink()
        return seconds
