"""Killing many sandboxes."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from sandlot import ApiParams, Sandbox
from sandlot.cli import progress

_AT_ONCE = 8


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
