"""The server's own templates. These need the package registries."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox

from sandlot.server import programs
from tests import harness


def test_python_and_node_are_built_on_first_use(start_server):
    server = start_server()
    scripts = {
        "python": "python -c 'import pandas; print(pandas.Series([40, 2]).sum())' && uv -qV >&2",
        "node": "echo 'const n: number = 42; console.log(n)' > a.ts && tsx a.ts",
    }

    def create(name):
        return server.api.post("/v2/sandboxes", json={"templateID": name})

    def use(name):
        while "still being built" in (reply := create(name)).text:
            pass
        with Sandbox.connect(
            reply.raise_for_status().json()["sandboxID"], **server.options
        ) as sandbox:
            return sandbox.commands.run(scripts[name]).stdout

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(use, ["python", "node", "node"])) == ["42\n"] * 3
    listed = server.api.get("/templates").json()
    builds = {each["templateID"]: (each["buildCount"], each["buildStatus"]) for each in listed}
    used = dict.fromkeys(("base", "python", "node"), (1, "ready"))
    assert builds == used | {"code-interpreter-v1": (1, "waiting")}


def test_a_host_that_cannot_bootstrap_debian_turns_to_its_image(tmp_path):
    """The server has no network here, so it gets no further than naming the image."""
    (path := tmp_path / "bin").mkdir()
    for name in {*programs.PACKAGES, "as", "ld"} - {"mmdebstrap"}:
        (path / name).symlink_to(programs.installed(name))
    command = [programs.find("unshare"), "--net", *harness.SANDLOT, "serve", "--host=0.0.0.0"]
    result = subprocess.run(
        [*command, "--port=0", f"--data-dir={tmp_path}/data"],
        env={"PATH": str(path), "SANDLOT_CONFIG": os.devnull},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "mmdebstrap is not installed" in result.stderr
    assert "FROM debian:trixie (line 1) failed" in result.stderr
    assert "Traceback" not in result.stderr
