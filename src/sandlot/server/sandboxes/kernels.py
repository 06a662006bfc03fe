"""The programs that run the code interpreter's cells, and starting one ahead of need.

docs/kernel-protocol.md says how they are spoken to.
"""

import asyncio
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from sandlot.server.agent.binary import GUEST
from sandlot.server.errors import CommandFailed
from sandlot.server.model import Build
from sandlot.server.sandboxes.console import Console, Order

TAG = "sandlot-kernel:"  # and then its context's id
PRELOAD = "SANDLOT_PRELOAD"  # a template's variable, which lists modules
USER = "root"  # as in E2B

_PRELOAD_SECONDS = 600
_SOURCE = "SANDLOT_KERNEL"
# The working directory leaves the path first, or a user's json.py would be imported.
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, os; "
    f"exec(compile(json.loads(os.environ['{_SOURCE}'])['boot'], 'boot', 'exec'), {{}})"
)


@dataclass(frozen=True, slots=True)
class Program:
    names: tuple[str, ...]  # the first that the sandbox has is used
    args: tuple[str, ...]
    env: Mapping[str, str]


def default_context(language: str) -> str:
    return f"default-{language}"


def request_line(**fields: object) -> bytes:
    """The first newline ends any line that was left unfinished."""
    return b"\n%s\n" % json.dumps(fields).encode()


@cache
def _sources(folder: str, suffix: str) -> str:
    files = sorted((GUEST / "kernels" / folder).glob(f"*{suffix}"))
    return json.dumps({file.stem: file.read_text() for file in files})


def _python(*args: str) -> Program:
    # Unbuffered covers C's stdio too, and the Python programs that a cell runs.
    env = {_SOURCE: _sources("python", ".py"), "PYTHONUNBUFFERED": "1"}
    return Program(("python3", "python"), ("-c", _BOOT, *args), env)


def program(language: str) -> Program:
    match language:
        case "python":
            return _python("kernel")
        case "javascript" | "typescript":
            boot = f"eval(JSON.parse(process.env.{_SOURCE}).main)"
            env = {_SOURCE: _sources("node", ".js")}
            return Program(("node",), ("--expose-internals", "-e", boot, language), env)
        case "bash":
            source = json.loads(_sources("bash", ".sh"))["main"]
            env = {_SOURCE: source, "PROMPT_COMMAND": f'eval "${_SOURCE}"'}
            return Program(("bash",), ("--norc", "--noediting", "-i"), env)
    return _python("jupyter", language)


def preloaded(env: Mapping[str, str]) -> list[str]:
    return env.get(PRELOAD, "").replace(",", " ").split()


async def warm(console: Console, build: Build, env: Mapping[str, str]) -> None:
    """Starts the default Python kernel, if the template asks for that. Raises CommandFailed."""
    if not (modules := preloaded(build.env)):
        return
    python, request_id = _python("kernel", *modules), secrets.token_hex(8)
    workdir = build.workdir or (await console.identity(build.user)).home
    order = Order((python.names[0], *python.args), USER, workdir, {**env, **python.env})
    tag, question = TAG + default_context("python"), request_line(id=request_id)
    try:
        async with asyncio.timeout(_PRELOAD_SECONDS):
            await console.leave_running(order, tag, question, f"{request_id}Z")
    except (CommandFailed, TimeoutError) as error:
        why = str(error) or f"it took over {_PRELOAD_SECONDS} s"
        raise CommandFailed(f"Python could not import the modules in {PRELOAD}: {why}") from None
