"""MicroVMs, under KVM if the host's works and else under emulation."""

import shutil
import time
from contextlib import contextmanager
from statistics import median

from bench.baselines import timed
from bench.rows import Row, relative
from sandlot import Sandbox, SandlotException
from tests import harness

_ROUNDS = 9


@contextmanager
def _server(serve):
    """It has booted one, and so has its kernel and its booted snapshot."""
    kernel = harness.CACHE / "bench-kernel"
    for emulated in (False, True):
        with serve(pool_size=0, isolation="microvm", vm_emulation=emulated) as server:
            own = server.data_dir / "cache/kernel"
            if kernel.exists():
                shutil.copytree(kernel, own)
            try:
                Sandbox.create(**server.options, request_timeout=600).kill()
            except SandlotException:
                if emulated:
                    raise
                continue
            finally:
                if own.exists() and not kernel.exists():
                    shutil.copytree(own, kernel)
            yield server, "emulated" if emulated else "KVM"
            return


def microvm(serve, baselines):
    with _server(serve) as (server, how):

        def create(template=None):
            time.sleep(0.5)
            began = time.perf_counter()
            with Sandbox.create(template, **server.options, request_timeout=600) as sandbox:
                created = time.perf_counter() - began
                sandbox.commands.run("true")
                return created, time.perf_counter() - began

        sandbox = Sandbox.create(timeout=3600, **server.options)
        files = sandbox.create_snapshot(mode="filesystem").snapshot_id  # which can only boot
        sandbox.pause()
        restored, booted = zip(*((create(), create(files)) for _ in range(_ROUNDS)), strict=True)
        for index, (work, target) in enumerate([("create", 0.1), ("create and a command", None)]):
            samples, cold = ([each[index] for each in kind] for kind in (restored, booted))
            yield relative(f"VM, {how}: {work}", samples, "cold boot", cold, target)

        def fork():
            began = time.perf_counter()
            with sandbox.fork()[0]:
                return time.perf_counter() - began

        def from_disk():
            sandbox.pause(hibernate=True)
            return timed(sandbox.connect)

        sandbox.connect(timeout=3600)
        for work, measure in {
            "one command": lambda: timed(sandbox.commands.run, "true"),
            "pause and resume": lambda: timed(lambda: (sandbox.pause(), sandbox.connect())),
            "resume from hibernation": from_disk,
            "fork": fork,
        }.items():
            took = median(measure() for _ in range(_ROUNDS)) * 1e3
            yield Row(f"VM, {how}: {work}", f"{took:.0f} ms", "", took, "ms")
