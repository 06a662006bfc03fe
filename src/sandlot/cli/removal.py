"""Removing many things with one command."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from sandlot import ApiParams, Sandbox
from sandlot.cli import progress, stdio

_AT_ONCE = 8


def each(kind: str, names: Iterable[str], remove: Callable[[str], bool], hint: str) -> int:
    """Prints the name of each that there was. Returns the exit status."""
    missed = False
    for name in dict.fromkeys(names):
        if remove(name):
            stdio.say(name)
        else:
            missed = True
            stdio.warn(f"there is no {kind} {name}", hint)
    return 1 if missed else 0


def kill_each(ids: Iterable[str], server: ApiParams) -> list[tuple[str, bool]]:
    """Each id, with whether it was running."""

    def kill(sandbox_id: str) -> tuple[str, bool]:
        return sandbox_id, Sandbox.kill(sandbox_id, **server)

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        with progress.shown("Killing sandboxes"):
            return [*pool.map(kill, dict.fromkeys(ids))]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
