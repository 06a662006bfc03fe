"""Our TypeScript SDK beside E2B's. calls.mjs times them in turns, with the Node on PATH."""

import json
import os
import subprocess
from pathlib import Path

from bench.rows import relative
from tests import harness
from tests.interpreter.seed import seed


def javascript(serve, baselines):
    package = harness.REPO / "sdk-js"
    subprocess.run(["npm", "run", "--silent", "build"], cwd=package, check=True)
    with serve(source=seed()) as server:
        command = ["node", "--expose-gc", Path(__file__).with_name("calls.mjs")]
        variables = server.env | {"PATH": os.environ["PATH"]}
        lines = subprocess.check_output(command, cwd=package, env=variables, text=True)
    for name, ours, theirs, target in map(json.loads, lines.splitlines()):
        yield relative(f"{name} (JavaScript)", ours, "e2b", theirs, target)
