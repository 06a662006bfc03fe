"""Our SDK and CLI, beside E2B's SDK and podman. The two sides of a row take turns."""

import io
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.baselines import timed
from bench.rows import relative
from tests import harness
from tests.integration.flavours import FLAVOURS

MIB = 1 << 20
KIB_OF_TEXT = "x" * 1024
MANY = [{"path": f"many/{n}", "data": KIB_OF_TEXT} for n in range(100)]


def in_turns(rounds, *timers):
    samples = [[] for _ in timers]
    for number in range(rounds + 1):
        for index in range(len(timers))[:: 1 if number % 2 else -1]:
            samples[index].append(timers[index]())
    return [each[1:] for each in samples]  # the first round imports and connects


def _calls(box, create, big):
    """For each call: its name, its rounds, and a function that times it once."""
    commands, files = box.commands, box.files
    sink = commands.run("cat >/dev/null", background=True, stdin=True, timeout=0)
    terminal = box.terminal(timeout=0)
    terminal.type(b"exec cat\n")
    files.write("small", KIB_OF_TEXT)
    files.write_files(MANY)
    box.git.init("repo")

    def creating():
        time.sleep(0.15)  # for the pool to refill
        began = time.perf_counter()
        made = create()
        took = time.perf_counter() - began
        made.kill()
        return took

    def killing():
        made = create()
        time.sleep(0.15)
        return timed(made.kill)

    def watching():
        time.sleep(0.03)  # for the sandbox to finish closing the last one
        return timed(lambda: box.watch("many").stop())

    def moving():
        files.make_dir("a")
        files.rename("a", "b")
        files.remove("b")

    def sleeping():
        commands.run("exec sleep 100", background=True).kill()

    def downloading():
        for _ in box.read_stream("big"):
            pass

    yield "create", 30, creating
    yield "kill", 30, killing
    yield "files.watch_dir and stop", 100, watching
    plain = {
        "connect": (200, box.connect),
        "get_info": (200, box.get_info),
        "set_timeout": (200, lambda: box.set_timeout(3000)),
        "get_metrics": (200, box.get_metrics),
        "is_running": (200, box.is_running),
        "list": (200, lambda: box.list(**box.connection_config.get_api_params()).next_items()),
        "commands.run": (200, lambda: commands.run("true")),
        "commands.run in the background, and kill": (100, sleeping),
        "commands.run, 64 MiB of output": (5, lambda: commands.run("head -c 64M /dev/zero")),
        "commands.list": (200, commands.list),
        "commands.send_stdin": (200, lambda: commands.send_stdin(sink.pid, "line\n")),
        "commands.stream_input, 1,000 lines": (
            10,
            lambda: box.stream_input(commands, sink.pid, ["line\n"] * 1000),
        ),
        "pty.create and kill": (50, lambda: box.terminal().handle.kill()),
        "pty.send_stdin": (200, lambda: terminal.type(b"x")),
        "pty.resize": (200, lambda: box.pty.resize(terminal.pid, box.sdk.PtySize(30, 90))),
        "files.write, 1 KiB": (200, lambda: files.write("small", KIB_OF_TEXT)),
        "files.read, 1 KiB": (200, lambda: files.read("small")),
        "files.write_files, 100": (20, lambda: files.write_files(MANY)),
        "files.list, 100": (100, lambda: files.list("many")),
        "files.exists": (200, lambda: files.exists("small")),
        "files.get_info": (200, lambda: files.get_info("small")),
        "files.make_dir, rename and remove": (100, moving),
        "files.write, 128 MiB": (7, lambda: files.write("big", io.BytesIO(big))),
        "files.read, 128 MiB": (7, downloading),
        "git.status": (50, lambda: box.git.status("repo")),
    }
    for name, (rounds, call) in plain.items():
        yield name, rounds, lambda call=call: timed(call)


def calls(serve, baselines):
    big = os.urandom(MIB) * 128
    with serve() as server:
        for half in ("sync", "async"):
            with ExitStack() as stack:
                sides = []
                for sdk in ("sandlot", "e2b"):
                    factory = stack.enter_context(FLAVOURS[f"{sdk}_{half}"].factory())
                    create = partial(factory, timeout=3000, **server.options)
                    stack.callback((box := create()).kill)
                    sides.append(_calls(box, create, big))
                for (name, rounds, ours), (_, _, theirs) in zip(*sides, strict=True):
                    samples, baseline = in_turns(rounds, ours, theirs)
                    yield relative(f"{name} ({half})", samples, "e2b", baseline, 1)


def _importing(module):
    program = f"import time; t = time.perf_counter(); from {module} import Sandbox; "
    program += "print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def processes(serve, baselines):
    ours, theirs = in_turns(20, partial(_importing, "sandlot"), partial(_importing, "e2b"))
    yield relative("`from sandlot import Sandbox`", ours, "e2b", theirs, 0.2)

    with serve() as server, baselines.podman() as podman:
        command = [Path(sys.executable).with_name("sandlot"), "run", "true"]
        variables = harness.clean_environment() | {"SANDLOT_DATA_DIR": str(server.data_dir)}

        def after_a_pause(timer):
            time.sleep(0.3)
            return timer()

        run = partial(
            timed, subprocess.run, command, env=variables, stdin=subprocess.DEVNULL, check=True
        )
        ours, theirs = in_turns(30, partial(after_a_pause, run), partial(after_a_pause, podman))
    yield relative("`sandlot run true`", ours, "podman", theirs, 1)
