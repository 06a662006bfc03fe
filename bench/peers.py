"""Sandlot and its peers, each behind the same three calls.

`create` runs the trivial command in a new sandbox, and `command` in one that is there already.
`hog` is a context: it yields a process that runs a script in another sandbox and passes on its
output, and then ends all of that.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.baselines import WORK, timed
from bench.cage import MEMORY_MB, PROCESSES, Cage
from bench.server import POOL, first_command, settle
from sandlot import Sandbox
from tests import harness

PEERS = harness.CACHE / "peers"

_LISTENER = """
import sys
from sandlot import Sandbox
def show(data): sys.stdout.buffer.write(data); sys.stdout.flush()
sandbox = Sandbox.connect(sys.argv[1])
sandbox.commands.run(sys.argv[2:], on_stdout=show, text=False, retain_output=False)
"""

# It holds all of a command's output in memory, so a flood comes in pieces.
_SWE_REX = """
import asyncio, shlex, sys
from swerex.deployment.local import LocalDeployment
from swerex.runtime.abstract import Command
async def main(role, *words):
    deployment = LocalDeployment()
    await deployment.start()
    print("ready", flush=True)
    while role == "hog":
        piece = Command(command=shlex.join(words) + " | head -c 8M", shell=True)
        sys.stdout.write((await deployment.runtime.execute(piece)).stdout)
    for order in sys.stdin:
        if order == "create\\n":
            deployment = LocalDeployment()
            await deployment.start()
        await deployment.runtime.execute(Command(command=list(words), check=True))
        print("done", flush=True)
asyncio.run(main(*sys.argv[1:]))
"""


@dataclass(frozen=True)
class System:
    name: str
    create: object  # each of these two returns its seconds
    command: object
    hog: object
    caged: bool = False


@contextmanager
def _process(command, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "bufsize": 0} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _quietly(command, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return timed(subprocess.run, command, check=True, **streams, **options)


def _home(baselines):
    """The peers that use the host's files would otherwise run the user's profile."""
    (folder := baselines.root.with_name("home")).mkdir(exist_ok=True)
    return {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": str(folder)}}


@contextmanager
def sandlot(serve, baselines):
    with serve() as server, Sandbox.create(timeout=3600, **server.options) as neighbour:

        def create():
            settle(server, POOL + 1)
            return first_command(server, Sandbox)

        @contextmanager
        def hog(words):
            with Sandbox.create(**server.options) as sandbox:
                settle(server, POOL + 2)
                command = [sys.executable, "-c", _LISTENER, sandbox.sandbox_id, *words]
                with _process(command, env=server.env) as process:
                    yield process

        yield System("Sandlot", create, lambda: timed(neighbour.commands.run, WORK), hog)


@contextmanager
def podman(serve, baselines):
    with baselines.podman_commands() as (podman, options):
        limits = [f"--cpus={min(2, os.cpu_count())}", f"--memory={MEMORY_MB}m"]
        limits += [f"--pids-limit={PROCESSES}", "--log-driver=none"]

        def run(name, *flags):
            root = ["--rootfs", f"{baselines.root}:O"]
            return [*podman, "run", *options, *limits, f"--name={name}", *flags, *root]

        def remove(name):
            _quietly([*podman, "rm", "--force", "--ignore", "--time=0", name])

        def start(name):
            return _quietly([*run(name, "--detach"), "sleep", "3600"])

        def command(name="neighbour"):
            return _quietly([*podman, "exec", name, *WORK])

        def create():
            try:
                return start("new") + command("new")
            finally:
                remove("new")

        @contextmanager
        def hog(words):
            try:
                with _process([*run("hog"), *words]) as process:
                    yield process
            finally:
                remove("hog")

        try:
            start("neighbour")
            yield System("podman", create, command, hog)
        finally:
            remove("neighbour")


def _caged_hog(cage, command, home):
    @contextmanager
    def hog(words):
        with cage.room("hog") as enter, _process([*enter, *command, *words], **home) as process:
            yield process

    return hog


@contextmanager
def sandbox_runtime(serve, baselines):
    """It makes a sandbox for each command, so a create is a command."""
    home = _home(baselines)
    home["env"]["TMPDIR"] = "/run"  # a killed one leaves its sockets, whose paths must be short
    rules = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    (settings := Path(home["cwd"], "srt.json")).write_text(json.dumps(rules))
    srt = [PEERS / "node_modules/.bin/srt", "--settings", settings, "--"]
    with baselines.private("/run"), closing(Cage()) as cage, cage.room("neighbour") as enter:

        def command():
            return _quietly([*enter, *srt, *WORK], **home)

        yield System("sandbox-runtime", command, command, _caged_hog(cage, srt, home), caged=True)


@contextmanager
def swe_rex(serve, baselines):
    """Its local deployment, which isolates nothing."""
    home, driver = _home(baselines), [PEERS / "bin/python", "-c", _SWE_REX]
    home["env"]["SWE_REX_LOG_STREAM_LEVEL"] = "ERROR"  # it logs to stdout
    with ExitStack() as stack:
        cage = stack.enter_context(closing(Cage()))
        command = [*stack.enter_context(cage.room("neighbour")), *driver, "neighbour", *WORK]
        process = stack.enter_context(_process(command, stdin=subprocess.PIPE, **home))
        assert process.stdout.readline() == b"ready\n"

        def ask(order):
            process.stdin.write(order)
            assert process.stdout.readline() == b"done\n"

        create, run = (lambda: timed(ask, b"create\n")), (lambda: timed(ask, b"command\n"))
        yield System("SWE-ReX", create, run, _caged_hog(cage, [*driver, "hog"], home), caged=True)
