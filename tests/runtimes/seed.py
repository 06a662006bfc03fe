"""A data folder that has the guests' kernel, and a template with Docker and other tools."""

import fcntl
import functools
import hashlib
import os
import shutil

from e2b import Template

from tests import harness

TOOLS = "tools"
_PACKAGES = "docker.io docker-cli iptables busybox-static bindfs"
_INSTALL = f"apt-get update -qq && apt-get install -qq --no-install-recommends {_PACKAGES}"


@functools.cache
def seed():
    """It is kept until its recipe changes. Building it needs a Debian mirror."""
    kernel = (harness.REPO / "src/sandlot/server/runtime/microvm/kernel.py").read_text()
    recipe = f"{harness.seed().name} {_INSTALL} {kernel}"
    folder = harness.CACHE / f"runtimes-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with (harness.CACHE / "runtimes.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp := folder / "built").exists():
            for stale in harness.CACHE.glob("runtimes-*/"):
                shutil.rmtree(stale)
            harness.plant_seed(folder)
            mirror = os.getenv("SANDLOT_DEBIAN_MIRROR", "")
            builder = harness.Server(folder, pool_size=0, vm_emulation="true", debian_mirror=mirror)
            try:
                _build(builder.start())
            finally:
                builder.stop()
            stamp.touch()
    return folder


def _build(server):
    tools = Template().from_template("base").run_cmd(_INSTALL, user="root")
    Template.build_in_background(tools, TOOLS, cpu_count=2, memory_mb=1024, **server.options)
    body = {"templateID": "base", "isolation": "microvm"}  # which has the kernel fetched meanwhile
    reply = server.api.post("/v2/sandboxes", json=body, timeout=1800)
    assert reply.status_code == 201, reply.text
    server.api.delete(f"/sandboxes/{reply.json()['sandboxID']}").raise_for_status()

    def status():
        listed = server.api.get("/templates").json()
        return next(each["buildStatus"] for each in listed if TOOLS in each["aliases"])

    harness.eventually(lambda: status() not in ("waiting", "building"), 1800)
    assert status() == "ready", server.log.read_text()


if __name__ == "__main__":
    seed()
