"""Pause, resume and fork, through E2B's SDK, of a sandbox in which a Python process holds data."""

import os
import time
from statistics import median

from e2b import Sandbox

from bench.baselines import timed
from bench.rows import Row, relative
from tests.pause import guest


def _evict(folder):
    """So that the resume really reads the disk."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _in_turn(baselines, rounds, measure):
    samples, r = [], []
    for _ in range(rounds):
        samples.append(measure())
        time.sleep(0.25)
        r.append(baselines.r())
    return samples, r


def pause(serve, baselines):
    with serve(pool_size=0) as server:
        small, large = (Sandbox.create(memory_mb=2048, **server.options) for _ in range(2))
        guest.hold(small, 1)

        def round_trip():
            small.pause()
            small.connect()
            small.commands.run("true")

        def from_disk(sandbox=small):
            guest.hibernate(server, sandbox)
            _evict(guest.folder(server, sandbox))
            time.sleep(0.25)
            return timed(lambda: sandbox.connect().commands.run("true"))

        def fork():
            began = time.perf_counter()
            with small.fork()[0] as copy:
                copy.commands.run("true")
                return time.perf_counter() - began

        samples, r = _in_turn(baselines, 30, lambda: timed(round_trip))
        yield relative("Pause, resume and a command", samples, "R", r, 1)
        resumes, r = _in_turn(baselines, 20, from_disk)
        yield relative("Resume from disk, and a command", resumes, "R", r, 4)
        samples, r = _in_turn(baselines, 20, fork)
        yield relative("Fork, and a command in it", samples, "R", r, 8)

        guest.hold(large, 1025)
        more = median(from_disk(large) for _ in range(5)) - median(resumes)
        yield Row("Resume from disk: each GiB of memory", f"{more:.2f} s", "", more, "s", 2)
