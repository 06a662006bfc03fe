"""Builds, through our SDK, from an image of the base template's files in a registry on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from bench.baselines import timed
from bench.rows import Row, relative
from bench.server import POOL, creates, settle
from sandlot import Template
from tests import harness
from tests.templates import images
from tests.templates.buildah import Buildah
from tests.templates.registry import running_registry

STEPS = """\
RUN mkdir -p /srv/app && useradd --system app
WORKDIR /srv/app
ENV MODE=production
COPY settings.txt .
RUN cp -a /usr/share/perl5 vendor
COPY --chown=app:app src src
RUN python3 -m compileall -q src
RUN rm -r /usr/share/doc && chmod -R go-w .
RUN tar -czf src.tar.gz src
RUN sha256sum src.tar.gz > sums
"""


def _write_context(folder, base):
    (folder / "src").mkdir(parents=True)
    for number in range(200):
        lines = (f"def f{number}_{each}(x):\n    return x + {each}\n" for each in range(100))
        (folder / f"src/module{number}.py").write_text("".join(lines))
    (folder / "settings.txt").write_text("mode = production\n")
    (folder / "Dockerfile").write_text(f"FROM {base}\n{STEPS}")


def _build(server, context, name="app"):
    template = Template(context).from_dockerfile(context / "Dockerfile")
    Template.build(template, name, **server.options)


def _cold(serve, context):
    """Each starts with nothing stored, and keeps a layer for each step."""
    ours, theirs = [], []
    for _ in range(3):
        with serve(caller_allow="127.0.0.1") as server:
            settle(server, POOL)
            os.sync()
            ours.append(timed(_build, server, context))
        buildah = Buildah(storage := context.with_name("buildah"))
        os.sync()
        theirs.append(timed(buildah.build, context / "Dockerfile", context, {}, "--layers"))
        shutil.rmtree(storage)
    took, base = median(ours), median(theirs)
    work = "Cold build: pull and 10 steps"
    return Row(work, f"{took:.1f} s", f"buildah = {base:.1f} s", took / base, "buildah", 1)


def templates(serve, baselines):
    with (
        tempfile.TemporaryDirectory(dir=harness.CACHE, prefix="bench-") as work,
        running_registry(Path(work, "registry")) as registry,
    ):
        debian = subprocess.check_output(["tar", "-cC", baselines.root, "."])
        base = registry.push(
            "debian:1", images.image(debian, config={"Env": [f"PATH={images.PATH}"]})
        )
        _write_context(context := Path(work, "context"), base)
        yield _cold(serve, context)

        with serve(caller_allow="127.0.0.1") as server:
            _build(server, context)
            samples, r = [], []
            for _ in range(20):
                settle(server, POOL)
                samples.append(timed(_build, server, context))
                settle(server, POOL)
                r.append(baselines.r())
            yield relative("Unchanged rebuild of 10 steps", samples, "R", r, 10)

            for number in range(200):
                template = Template().from_template("app").run_cmd(f"echo {number} > /tmp/number")
                Template.build(template, f"stored-{number}", **server.options)
            samples, r = creates(server, baselines, POOL)
            yield relative("Create and first command, 200 templates stored", samples, "R", r, 0.4)
