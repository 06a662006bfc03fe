"""What the same work costs without Sandlot, on the base template's own files."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests import harness

WORK = ["/bin/bash", "-lc", "true"]
_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def _run(*command):
    subprocess.run(
        command, env=_ENV, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True
    )


class Baselines:
    def __init__(self, folder):
        self._bundle = folder
        self.root = folder / "rootfs"
        self.root.mkdir(parents=True)
        (layer,) = (harness.seed() / "layers").iterdir()
        _run("mount", "-t", "erofs", "-o", "ro,loop", layer, self.root)
        _run("runc", "spec", "--bundle", folder)
        spec = json.loads((folder / "config.json").read_text())
        spec["process"] |= {"args": WORK, "terminal": False}
        (folder / "config.json").write_text(json.dumps(spec))

    def close(self):
        _run("umount", self.root)

    def s(self):
        """The floor for a command: chroot, with no isolation."""
        return timed(_run, "chroot", self.root, *WORK)

    def r(self):
        """A bare container: runc with its stock spec."""
        name = f"sandlot-baseline-{os.getpid()}"
        return timed(_run, "runc", "run", "--bundle", self._bundle, name)

    @contextmanager
    def private(self, folder):
        """Covers a folder with an empty one, in the benchmark's own mount namespace."""
        _run("mount", "-t", "tmpfs", "-o", "X-mount.mkdir", "tmpfs", folder)
        try:
            yield
        finally:
            _run("umount", "--lazy", folder)

    @contextmanager
    def podman_commands(self):
        """Yields the words that run podman, and the options for its `run`.

        It has no network, its state is the benchmark's own, and its cgroups are beneath the
        benchmark's.
        """
        folder, name = Path(tempfile.mkdtemp(dir=self._bundle)), f"sandlot-baseline-{os.getpid()}"
        podman = ["podman", "--cgroup-manager=cgroupfs", "--runtime=runc", "--events-backend=file"]
        podman += [f"--root={folder}/root", "--runroot=/run/podman", "--tmpdir=/run/podman/tmp"]
        podman += [f"--network-config-dir={folder}/networks"]
        options = ["--rm", "--network=none", "--cgroups=no-conmon", f"--cgroup-parent={name}"]
        options += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
        try:
            # Whatever its flags say, it keeps locks in the second and a cache in the third.
            with (
                self.private("/run"),
                self.private("/dev/shm"),
                self.private("/var/lib/containers"),
            ):
                yield podman, options
        finally:
            subprocess.run(["umount", "--quiet", folder / "root/overlay"], check=False)
            for top, folders, _ in os.walk("/sys/fs/cgroup"):
                if name in folders:
                    Path(top, name).rmdir()

    @contextmanager
    def podman(self):
        """Yields a timer of `podman run --rm`, on an image that is already there."""
        libraries = [
            *self.root.glob("usr/lib/*/ld-linux*"),
            *self.root.glob("usr/lib/*/libc.so*"),
        ]
        names = ["usr/bin/true", *(str(each.relative_to(self.root)) for each in libraries)]
        names += [each for each in ("lib", "lib64", "usr/lib64") if (self.root / each).exists()]
        _run("tar", "-C", self.root, "-cf", image := self._bundle / "image.tar", *names)
        with self.podman_commands() as (podman, options):
            _run(*podman, "import", "--quiet", image, "baseline")
            yield lambda: timed(_run, *podman, "run", *options, "baseline", "true")

    def cp(self, source):
        copy = source.with_name("copy")
        seconds = timed(_run, "cp", "--reflink=never", source, copy)
        copy.unlink()
        return seconds
