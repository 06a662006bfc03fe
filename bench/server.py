"""The server, through E2B's SDK. Each section takes its baseline in turn with its own samples."""

import asyncio
import os
import time
from pathlib import Path
from statistics import median

from e2b import AsyncSandbox, Sandbox

from bench.baselines import timed
from bench.rows import Row, relative
from sandlot.server.settings import Settings
from tests.harness import eventually

MIB, GIB = 1 << 20, 1 << 30
POOL = Settings.model_fields["pool_size"].default


def settle(server, machines):
    """Waits for the pool to be full, and for the host to be quiet."""
    eventually(lambda: len(server.machines()) >= machines, 60)
    time.sleep(0.25)


def first_command(server, kind=Sandbox):
    began = time.perf_counter()
    with kind.create(**server.options) as sandbox:
        sandbox.commands.run("true")
        return time.perf_counter() - began


def creates(server, baselines, machines, rounds=30):
    samples, r = [], []
    for _ in range(rounds):
        settle(server, machines)
        samples.append(first_command(server))
        settle(server, machines)
        r.append(baselines.r())
    return samples, r


def latency(serve, baselines):
    with serve() as server:
        samples, r = creates(server, baselines, POOL)
        yield relative("Create and first command, warm pool", samples, "R", r, 0.4)
        with Sandbox.create(**server.options) as sandbox:
            settle(server, POOL + 1)
            pairs = [(timed(sandbox.commands.run, "true"), baselines.s()) for _ in range(500)]
        samples, s = zip(*pairs, strict=True)
        yield relative("One command", samples, "S", s, 1.5)


def cold(serve, baselines):
    with serve(pool_size=0) as server:
        samples, r = creates(server, baselines, 0)
        yield relative("Create and first command, pool off", samples, "R", r, 2)


async def _many(server, count, at_once, **options):
    """Creates sandboxes that each run a command. Returns them, and how long that took."""
    room = asyncio.Semaphore(at_once)

    async def one():
        async with room:
            sandbox = await AsyncSandbox.create(**server.options, **options)
            await sandbox.commands.run("true")
            return sandbox

    began = time.perf_counter()
    sandboxes = await asyncio.gather(*(one() for _ in range(count)))
    return sandboxes, time.perf_counter() - began


async def _kill(sandboxes):
    for start in range(0, len(sandboxes), 50):
        await asyncio.gather(*(each.kill() for each in sandboxes[start : start + 50]))


def burst(serve, baselines):
    samples, r = [], []
    with serve() as server, asyncio.Runner() as runner:
        for _ in range(5):
            settle(server, POOL)
            r += [baselines.r() for _ in range(10)]
            sandboxes, seconds = runner.run(_many(server, 100, at_once=100))
            samples.append(seconds)
            runner.run(_kill(sandboxes))
            time.sleep(2)  # the kernel frees namespaces in the background
    yield relative("100 creates at once, each with a command", samples, "R", r, 90)


def _available_memory():
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024


def idle(serve, baselines):
    """Sandboxes have the default size, so the ratio is raised to admit them all."""
    count = 1000
    with serve(memory_overcommit=1000) as server, asyncio.Runner() as runner:
        empty = median(creates(server, baselines, POOL, rounds=20)[0])
        settle(server, POOL)
        before = _available_memory()
        sandboxes, _ = runner.run(_many(server, count, at_once=8, timeout=3600))
        time.sleep(10)
        each = (before - _available_memory()) / count / MIB
        yield Row("1,000 idle sandboxes: memory of each", f"{each:.2f} MiB", "", each, "MiB", 2)

        full = []
        for _ in range(20):
            settle(server, POOL + count)
            full.append(first_command(server))
        work = "1,000 idle sandboxes: create and first command"
        yield relative(work, full, "empty host", [empty], 1.5)
        runner.run(_kill(sandboxes))


def transfer(serve, baselines):
    with serve() as server, Sandbox.create(**server.options) as sandbox:
        source, copy = server.data_dir.with_name("source"), server.data_dir.with_name("fetched")
        with source.open("wb") as file:
            block = os.urandom(MIB)
            file.writelines(block for _ in range(GIB // MIB))

        def upload():
            with source.open("rb") as file:
                sandbox.files.write("big", file)

        def download():
            with copy.open("wb") as file:
                file.writelines(sandbox.files.read("big", format="stream"))

        settle(server, POOL + 1)
        before = server.memory()
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        seconds = {"cp": [], "upload": [], "download": []}
        for _ in range(5):
            os.sync()
            seconds["cp"].append(baselines.cp(source))
            for action in (upload, download):
                os.sync()
                seconds[action.__name__].append(timed(action))
            assert copy.stat().st_size == GIB
            copy.unlink()
            sandbox.files.remove("big")
        growth = (server.memory("VmHWM") - before) / MIB

    speed = {name: GIB / MIB / median(samples) for name, samples in seconds.items()}
    for way in ("upload", "download"):
        result, baseline = f"{speed[way]:.0f} MiB/s", f"cp = {speed['cp']:.0f} MiB/s"
        yield Row(f"1 GiB {way}", result, baseline, speed[way] / speed["cp"], "cp", 0.25, True)
    yield Row("1 GiB each way: the server's growth", f"{growth:.1f} MiB", "", growth, "MiB", 64)
