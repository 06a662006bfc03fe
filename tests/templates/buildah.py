"""buildah, with storage and settings of its own."""

import json
import os
import subprocess

from tests.templates.images import TOOLS


class Buildah:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "registries.conf").touch()
        helpers = json.dumps([str(TOOLS / "usr/lib/podman")])
        (folder / "containers.conf").write_text(f"[engine]\nhelper_binaries_dir = {helpers}\n")
        self._environment = {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(folder),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
        }
        self._command = [
            "unshare",
            "--mount",
            TOOLS / "usr/bin/buildah",
            "--storage-driver=overlay",
        ]
        self._command += [f"--root={folder}/root", f"--runroot={folder}/run"]
        self._policy = f"--signature-policy={TOOLS}/etc/containers/policy.json"

    def _run(self, *arguments):
        done = subprocess.run(
            [*self._command, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def build(self, dockerfile, context, args, *options):
        """Returns the image's id."""
        options += ("--isolation=chroot", "--network=host")
        options += (
            "--ulimit=nofile=1024:1024",
            "--ulimit=nproc=1024:1024",
        )  # its own may be too high
        options += ("--format=docker", "--tls-verify=false", "--quiet", self._policy)
        options += tuple(f"--build-arg={name}={value}" for name, value in args.items())
        return self._run("build", *options, "--file", dockerfile, context).split()[-1]

    def config(self, image):
        return json.loads(self._run("inspect", "--type=image", image))["OCIv1"]["config"]

    def save(self, image, archive, name):
        self._run("push", "--quiet", self._policy, image, f"docker-archive:{archive}:{name}")
