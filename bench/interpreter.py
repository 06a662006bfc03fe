"""The code interpreter, through both SDKs, beside a local Jupyter kernel. They take turns."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import e2b_code_interpreter

import sandlot.code_interpreter
from bench.clients import in_turns
from bench.rows import relative
from bench.server import POOL, settle
from tests import harness
from tests.interpreter.seed import seed

SDKS = {"our SDK": sandlot.code_interpreter.Sandbox, "E2B's SDK": e2b_code_interpreter.Sandbox}
PANDAS_CELL = """\
import pandas as pd
sales = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "amount": [100, 20, 23]})
sales.groupby("city").sum()
"""
PANDAS_SUM = "123"
# Not pyarrow, which the template has: pandas would import it, and so make Jupyter slower.
_VERSIONS = """\
from importlib.metadata import version
[f"{name}=={version(name)}" for name in ("pandas", "numpy", "ipython", "jupyter_client")]
"""


def _install_jupyter(server):
    """With the template's versions. pip compiles the bytecode."""
    with SDKS["our SDK"].create(**server.options) as sandbox:
        versions = sandbox.run_code(_VERSIONS).results[0].json
    python = harness.CACHE / "bench-jupyter/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*install, "ipykernel", *versions], stdout=sys.stderr, check=True)
    return python


@contextmanager
def _jupyter(python):
    """Yields a timer of a cell, in a kernel that is either started for it or running."""
    home = python.parents[1] / "home"  # so that no profile or kernel of the user's is found
    home.mkdir(exist_ok=True)
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(
            [python, "-P", Path(__file__).with_name("jupyter.py")],
            env={"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8"},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as driver,
    ):

        def timer(code, expected, fresh=False):
            print(json.dumps([fresh, code]), file=driver.stdin, flush=True)
            line = driver.stdout.readline()
            assert line, (home / "log").read_text()
            seconds, text = json.loads(line)
            assert expected in text, text
            return seconds

        yield timer


def _first_cells(server, jupyter, machines, condition):
    def quietly(timer):
        settle(server, machines)
        time.sleep(0.5)  # a pooled machine has its folder before it has its memory
        return timer()

    def ours(sdk):
        began = time.perf_counter()
        with sdk.create(**server.options) as sandbox:
            execution = sandbox.run_code(PANDAS_CELL)
            seconds = time.perf_counter() - began
        assert PANDAS_SUM in execution.text, execution
        return seconds

    for _ in range(machines):  # the pool's places go to the templates that were asked for last
        ours(SDKS["our SDK"])
    timers = [partial(ours, sdk) for sdk in SDKS.values()]
    timers.append(partial(jupyter, PANDAS_CELL, PANDAS_SUM, fresh=True))
    *samples, baseline = in_turns(15, *(partial(quietly, each) for each in timers))
    for name, each in zip(SDKS, samples, strict=True):
        work = f"Create and a first pandas cell, {condition}, {name}"
        yield relative(work, each, "Jupyter", baseline, 0.2)


def _trivial_cells(server, jupyter):
    def ours(sandbox):
        began = time.perf_counter()
        execution = sandbox.run_code("1 + 1")
        seconds = time.perf_counter() - began
        assert execution.text == "2", execution
        return seconds

    first, second = (sdk.create(**server.options) for sdk in SDKS.values())
    with first, second:
        timers = (partial(ours, first), partial(ours, second), partial(jupyter, "1 + 1", "2"))
        *samples, baseline = in_turns(500, *timers)
    for name, each in zip(SDKS, samples, strict=True):
        yield relative(f"A trivial cell, {name}", each, "Jupyter", baseline, 1)


def interpreter(serve, baselines):
    with serve(source=seed()) as server:
        python = _install_jupyter(server)
        with _jupyter(python) as jupyter:
            yield from _first_cells(server, jupyter, POOL, "warm pool")
    with serve(source=seed(), pool_size=0) as server, _jupyter(python) as jupyter:
        yield from _first_cells(server, jupyter, 0, "pool off")
        yield from _trivial_cells(server, jupyter)
