"""Prints the table of docs/performance.md. scripts/bench runs this."""

import argparse
import functools
import os
import platform
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from bench.baselines import Baselines
from bench.clients import calls, processes
from bench.cluster import cluster
from bench.egress import egress
from bench.interpreter import interpreter
from bench.javascript import javascript
from bench.microvm import microvm
from bench.neighbours import neighbours
from bench.pause import pause
from bench.server import burst, cold, idle, latency, transfer
from bench.templates import templates
from tests import harness

SECTIONS = {
    each.__name__: each
    for each in (
        latency,
        cold,
        burst,
        idle,
        transfer,
        egress,
        pause,
        templates,
        calls,
        processes,
        interpreter,
        javascript,
        neighbours,
        microvm,
        cluster,
    )
}

parser = argparse.ArgumentParser(prog="scripts/bench")
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
chosen = parser.parse_args().sections or list(SECTIONS)
if unknown := set(chosen) - SECTIONS.keys():
    parser.error(f"there is no section {unknown.pop()}")

harness.seed()
print(f"{os.cpu_count()} CPUs, Linux {platform.release()}, e2b {version('e2b')}\n")
print("| Work | Median | Baseline | Figure | Target | |\n|---|---|---|---|---|---|")
with (
    tempfile.TemporaryDirectory(dir=harness.CACHE, prefix="bench-") as work,
    closing(Baselines(Path(work, "baseline"))) as baselines,
):
    serve = functools.partial(harness.running_server, Path(work, f"data-{os.getpid()}"))
    for name in chosen:
        for row in SECTIONS[name](serve, baselines):
            cells = (row.work, row.result, row.baseline, row.shown, row.goal)
            print(f"| {' | '.join(cells)} | {row.verdict} |", flush=True)
