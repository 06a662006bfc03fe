"""Sandboxes that last as long as this process needs them, and little longer if it is killed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sandlot import Sandbox, SandboxState, SandlotException
from sandlot.cli import errors, progress, signals, stdio

THROWAWAY_SECONDS = 60
ATTACHED_SECONDS = 20
_FIRST_RENEWAL_SECONDS = 1
_RENEWALS_PER_LEASE = 6
_CLEANUP_SECONDS = 10
_HEAD_START_SECONDS = 0.003
_LATE_CREATE_SECONDS = 3


@contextmanager
def _renewed(sandbox: Sandbox, seconds: int) -> Iterator[None]:
    over = threading.Event()

    def renew() -> None:
        pause: float = _FIRST_RENEWAL_SECONDS
        while not over.wait(pause):
            pause = seconds / _RENEWALS_PER_LEASE
            with suppress(SandlotException):  # a lasting failure is the command's to report
                sandbox._prolong(seconds, request_timeout=seconds / 2)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def borrow(sandbox_id: str) -> Sandbox:
    """Leaves a running one's lifetime as it is. A paused one is resumed, for the usual time."""
    if Sandbox.get_info(sandbox_id).state is SandboxState.RUNNING:
        return Sandbox.connect(sandbox_id, timeout=0)
    with progress.shown("Resuming"):
        return Sandbox.connect(sandbox_id)


@contextmanager
def attached(sandbox_id: str) -> Iterator[Sandbox]:
    """Leaves its lifetime as it is, unless that is about to end."""
    sandbox = borrow(sandbox_id)
    with _renewed(sandbox, ATTACHED_SECONDS):
        yield sandbox


@contextmanager
def throwaway(start: Callable[[int], Sandbox]) -> Iterator[Sandbox]:
    """`start` creates it, with the lifetime that it is given."""
    outcome: list[Sandbox | Exception] = []
    settled = threading.Event()

    def create() -> None:
        try:
            outcome.append(start(THROWAWAY_SECONDS))
        except Exception as error:
            outcome.append(error)
        settled.set()

    try:
        # On this thread, a signal could abandon the reply that names the sandbox.
        threading.Thread(target=create, daemon=True).start()
        settled.wait()
        if isinstance(sandbox := outcome[0], Exception):
            raise sandbox
        with _renewed(sandbox, THROWAWAY_SECONDS):
            yield sandbox
    finally:
        with signals.handled(signals.ENDING, lambda _: None):
            if settled.wait(_LATE_CREATE_SECONDS) and not isinstance(outcome[0], Exception):
                _remove(outcome[0])


def _remove(sandbox: Sandbox) -> None:
    """Returns once it has ended. The server then takes 40 ms to clear it away, unwatched."""
    answered = threading.Event()

    def kill() -> None:
        try:
            sandbox.kill(request_timeout=_CLEANUP_SECONDS)
        except SandlotException as error:
            stdio.warn(
                f"sandbox {sandbox.sandbox_id} was not removed: {errors.explain(error)[0]}",
                f"It ends by itself within {THROWAWAY_SECONDS} s.",
            )
        finally:
            answered.set()

    threading.Thread(target=kill, daemon=True).start()
    if not answered.wait(_HEAD_START_SECONDS):
        with suppress(SandlotException):
            if not sandbox.is_running(request_timeout=1):
                return
        answered.wait()
