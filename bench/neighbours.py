"""A trivial command, alone and beside a sandbox that misbehaves: in Sandlot, and in its peers."""

import math
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import peers
from bench.rows import Row

HOGS = {
    "burns CPU": "for n in $(seq 16); do while :; do :; done & done; wait",
    "forks without end": "exec perl -e 'fork while 1'",
    "floods output": "exec yes",
}
_RAMP, _WINDOW, _PATIENCE = 0.1, 2, 3  # seconds. A fork loop does the most harm as it grows
_FUSE = 20  # after which a hog ends by itself, even if the benchmark has died


def _samples(system, seconds, samples):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        samples.append(system.command())
        time.sleep(0.005)
    return samples


def _beside(system, script):
    """A command that has to wait for the hog's end counts as endless."""
    words = ["timeout", "-s", "KILL", str(_FUSE), "bash", "-c", f"echo ready; {script}"]
    samples = []
    with ThreadPoolExecutor(1) as pool:
        with system.hog(words) as hog:
            assert hog.stdout.readline() == b"ready\n"
            reader = subprocess.Popen(["wc", "-c"], stdin=hog.stdout, stdout=subprocess.PIPE)
            time.sleep(_RAMP)
            sampling = pool.submit(_samples, system, _WINDOW, samples)
            try:
                sampling.result(_WINDOW + _PATIENCE)
                in_time = [*samples]
            except TimeoutError:
                in_time = [*samples, math.inf]
            assert hog.poll() is None, f"{system.name}'s hog ended early"
        sampling.result()
    output = int(reader.communicate()[0])
    assert (output > 1 << 20) == ("yes" in script), f"{system.name}'s hog gave {output} bytes"
    return in_time


def _shown(samples):
    p95 = sorted(samples)[math.ceil(len(samples) * 0.95) - 1]
    middle, high, worst = (
        f"{each * 1e3:.1f} ms" if each < math.inf else f"over {_PATIENCE} s"
        for each in (median(samples), p95, max(samples))
    )
    return f"{middle} (p95 {high}, slowest {worst}, of {len(samples)})"


def _hog_rows(system, rounds, target):
    for name, script in HOGS.items():
        alone, beside = [], []
        for _ in range(rounds):
            _samples(system, _WINDOW / 3, alone)
            beside += _beside(system, script)
            time.sleep(0.5)  # the kernel frees a thousand processes in the background
        work = f"{system.name}: a command beside one that {name}"
        work += ", capped by the benchmark" if system.caged else ""
        ratio = median(beside) / median(alone)
        yield Row(work, _shown(beside), f"alone = {_shown(alone)}", ratio, "alone", target)


def neighbours(serve, baselines):
    ours = {}
    for each in (peers.sandlot, peers.podman, peers.sandbox_runtime, peers.swe_rex):
        with each(serve, baselines) as system:
            is_ours = each is peers.sandlot
            works = {"create and first command": system.create, "one command": system.command}
            for work, timer in works.items():
                samples = [timer() for _ in range(8)][1:]  # the first imports and connects
                base = ours.setdefault(work, median(samples))
                baseline, ratio = f"Sandlot = {base * 1e3:.1f} ms", median(samples) / base
                yield Row(f"{system.name}: {work}", _shown(samples), baseline, ratio, "Sandlot")
            yield from _hog_rows(system, rounds=3 if is_ours else 2, target=3 if is_ours else None)
