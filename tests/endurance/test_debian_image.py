"""A real Debian image, in a real registry. Installing into it needs Debian's mirror."""

import os
import subprocess

from e2b import Sandbox

from sandlot.server import programs
from sandlot.server.templates import apt, base
from tests import harness
from tests.templates import building, images
from tests.templates.registry import running_registry


def test_base_and_other_templates_are_built_from_it(tmp_path):
    mirror = os.getenv("SANDLOT_DEBIAN_MIRROR") or apt.host_sources().mirror
    bootstrap = [programs.find("mmdebstrap"), "--quiet", "--variant=apt", "--mode=root"]
    bootstrap += ["--dpkgopt=force-unsafe-io", base.SUITE, "-", mirror]
    files = subprocess.check_output(["unshare", "--mount", *bootstrap], stdin=subprocess.DEVNULL)
    with running_registry(tmp_path / "registry") as registry:
        image = registry.push("debian", images.image(files, compressions=("+zstd",)))
        settings = {"base_image": image, "caller_allow": "127.0.0.1", "pool_size": 0}
        server = harness.Server(tmp_path / "data-debian", **settings).start(seconds=500)
        try:
            with Sandbox.create(**server.options) as sandbox:
                script = (
                    "python -c 'print(6 * 7)'; node -p 6*7; sudo id -un; id -un; pwd; echo $LANG"
                )
                said = sandbox.commands.run(f"{script}; pip install -q six && touch /code/a").stdout
                assert said.split() == ["42", "42", "root", "user", "/home/user", "C.UTF-8"]

            text = f"FROM {image}\nRUN echo app:x:1000:1000::/: >> /etc/passwd && ! command -v sudo"
            built = building.build(server, fromDockerfile={"text": text})
            with Sandbox.create(built.name, **server.options) as sandbox:
                said = sandbox.commands.run("id -u; sudo id -un; ls /var/tmp").stdout
                assert said.split() == ["1001", "root"]
        finally:
            server.remove()
