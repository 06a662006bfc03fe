"""A data folder in which the code interpreter's template has been built."""

import fcntl
import functools
import hashlib
import shutil

from e2b import Template

from sandlot.server.builds.ready_made import INTERPRETER, ON_FIRST_USE
from tests import harness


def kernels_digest():
    files = sorted((harness.REPO / "guest/kernels/python").glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def seed():
    """It is kept until its recipe changes. Building it needs the package registries."""
    recipe = f"{harness.seed().name} {ON_FIRST_USE[INTERPRETER]}"
    folder = harness.CACHE / f"interpreter-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with (harness.CACHE / "interpreter.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp := folder / "kernels").exists():
            for stale in harness.CACHE.glob("interpreter-*/"):
                shutil.rmtree(stale)
            harness.plant_seed(folder)
        if not stamp.exists() or stamp.read_text() != kernels_digest():
            builder = harness.Server(folder, pool_size=0).start()
            try:
                (_warm_again if stamp.exists() else _create_once)(builder)
            finally:
                builder.stop()
            stamp.write_text(kernels_digest())
    return folder


def _warm_again(server):
    """Its saved kernel is an old one."""
    again = Template().from_template(INTERPRETER)
    Template.build(again, INTERPRETER, memory_mb=2048, **server.options)


def _create_once(server):
    for _ in range(30):  # each waits for nearly a minute
        reply = server.api.post("/v2/sandboxes", json={"templateID": INTERPRETER})
        if reply.json().get("error_code") != "template_building":
            break
    assert reply.status_code == 201, reply.text
    server.api.delete(f"/sandboxes/{reply.json()['sandboxID']}").raise_for_status()


if __name__ == "__main__":
    seed()
