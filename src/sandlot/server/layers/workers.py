"""Runs a job in a process of its own, with no network, no privileges and an empty root."""

import asyncio
import json
import logging
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import sandlot
from sandlot.server import errors, programs

LAYERS, BUILDS = "sandlot.server.layers.jobs", "sandlot.server.builds.jobs"
_MAX_ANSWER = 32 << 20
_REFUSALS = (errors.InvalidArgument, errors.TooLarge, errors.DiskFull, errors.Unsupported)

log = logging.getLogger(__name__)


class Output(os.PathLike[str]):
    """A file for the job to write."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __fspath__(self) -> str:
        return str(self._path)


async def run(module: str, job: str, *, inside: int | None = None, **arguments: object) -> Any:
    """Paths among the arguments reach the job as descriptors.

    Given a folder to be `inside`, it has that as its root, and is left able to read all of it.
    """
    with ExitStack() as stack:
        fds = [_empty_folder() if inside is None else os.dup(inside)]
        stack.callback(lambda: [*map(os.close, fds)])

        def opened(path: os.PathLike[str]) -> int:
            flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC if isinstance(path, Output) else os.O_RDONLY
            fds.append(os.open(path, flags, 0o600))
            return fds[-1]

        order = {"job": job, "root": fds[0], "privileged": inside is not None}
        line = json.dumps(order | {"arguments": arguments}, default=opened)
        process = await asyncio.create_subprocess_exec(
            *(programs.find("setpriv"), "--no-new-privs", programs.find("unshare"), "--net"),
            *(sys.executable, "-P", "-X", "utf8", "-m", module),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={"PYTHONPATH": str(Path(sandlot.__file__).parents[1]), **_inherited()},
            pass_fds=fds,
            start_new_session=True,
        )
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        process.stdin.write(line.encode() + b"\n")
        try:
            output = await process.stdout.readexactly(_MAX_ANSWER)
        except asyncio.IncompleteReadError as whole:
            output = whole.partial
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.wait()
    return _result(job, output)


def _inherited() -> dict[str, str]:
    """What Python may need in order to start."""
    wanted = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "LD_LIBRARY_PATH", "HOME")
    return {name: os.environ[name] for name in wanted if name in os.environ}


def _empty_folder() -> int:
    """Nothing can be made in a folder that has been removed."""
    with tempfile.TemporaryDirectory() as path:
        return os.open(path, os.O_DIRECTORY)


def _result(job: str, output: bytes) -> Any:
    answer = {}
    with suppress(ValueError):
        answer = json.loads(output)
    if "result" in answer:
        return answer["result"]
    for kind in _REFUSALS:
        if kind.__name__ == answer.get("error"):
            raise kind(answer["message"])
    log.error("the job %s failed: %s", job, answer.get("failure") or answer or "it was killed")
    raise errors.Unavailable(f"the host could not {job.replace('_', ' ')}; see the server's log")
