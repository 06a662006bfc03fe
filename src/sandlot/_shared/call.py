"""One operation of the SDK, through all its tries: its key, its deadline and its errors."""

import os
import time
from collections.abc import Mapping
from typing import Any, TypeVar

from sandlot._shared.config import ConnectionConfig, seconds
from sandlot._shared.http import Broken, Refused, Route, Stalled, Unconnected
from sandlot.exceptions import (
    InvalidArgumentException,
    NotFoundException,
    SandboxUnreachableException,
    SandlotException,
    TimeoutException,
)

_RETRIES_FOR_A_STRANGER = 2
_LAST_LOOK = 0.001
_SAVING_SECONDS = 900.0

E = TypeVar("E", bound=SandlotException)

# A server that has answered before is probably restarting. Another is probably a wrong URL.
answered: set[Route] = set()


class Busy(Exception):
    """An answer that is worth asking again. `error` is raised if that does not help."""

    def __init__(self, error: SandlotException, retry_after: float = 0) -> None:
        super().__init__(error.message)
        self.error = error
        self.retry_after = retry_after


class Interrupted(Busy):
    """The sandbox is being paused or saved. The server holds the next try until that is done."""


class Throttled(Busy):
    """The team has made too many requests. Nothing of this one was done."""


class Call:
    hints: Mapping[str, str] = {}  # by code, where this operation has a better one than the usual
    refusal: type[SandlotException] | None = None  # where E2B has one error for most refusals

    def __init__(
        self,
        config: ConnectionConfig,
        operation: str,
        sandbox_id: str | None = None,
        request_timeout: float | None = None,
        missing: type[SandlotException] = NotFoundException,
    ) -> None:
        self.config = config
        self.operation = operation
        self.sandbox_id = sandbox_id
        self.missing = missing  # what "not found" means here
        self.key = os.urandom(16).hex()
        self.route = config._api_route  # of the latest try
        self.may_have_acted = False  # in a try whose answer was lost
        self.may_block = False  # in the sandbox, so that silence is no sign of failure
        self.holds_on = False  # to a silent connection, since asking again would repeat the work
        self.wakes = True  # a paused sandbox that has auto-resume
        self._failures = 0
        self._deadline: float | None = None
        self._slow = False
        self._chose_timeout = config.chose_timeout or request_timeout is not None
        self.timeout = config.request_timeout
        if request_timeout is not None:
            self.timeout = self.seconds(request_timeout, "request_timeout")
        self.progress()

    def error(self, kind: type[E], message: str, **details: Any) -> E:
        error = kind(message, operation=self.operation, sandbox_id=self.sandbox_id, **details)
        error.hint = self.hints.get(error.code, error.hint)
        return error

    def invalid(self, message: str, **details: Any) -> InvalidArgumentException:
        return self.error(InvalidArgumentException, message, **details)

    def claim(self, error: E) -> E:
        """Adds this call's names to an error that was raised without them."""
        error.operation, error.sandbox_id = self.operation, self.sandbox_id
        return error

    def seconds(self, value: float | None, name: str) -> float | None:
        try:
            return seconds(value, name)
        except InvalidArgumentException as error:
            raise self.claim(error) from None

    @property
    def _limit(self) -> float | None:
        return _SAVING_SECONDS if self._slow and not self._chose_timeout else self.timeout

    def progress(self) -> None:
        """Starts `request_timeout` afresh."""
        self._deadline = self._limit and time.monotonic() + self._limit

    def expect_silence(self) -> None:
        """The answer waits for a sandbox to be saved or restored, which can take minutes.

        A silent connection is still replaced, since it may be dead, but that costs no retry.
        """
        self._slow = True
        self.progress()

    def no_deadline(self) -> None:
        """For a stream that has begun, and may now be quiet for ever."""
        self._deadline, self._slow = None, False

    def healthy(self) -> None:
        """For a stream that has delivered something. Its next break gets all the retries."""
        self._failures = 0
        self.no_deadline()

    def patience(self) -> float | None:
        """How long the next wait on the network may take."""
        policy = self.config.retry_policy
        gives_up = policy.retries and not self.holds_on
        if self._deadline is None:
            return policy.stall_timeout if gives_up else None
        left = max(self._deadline - time.monotonic(), _LAST_LOOK)
        return min(policy.stall_timeout, left) if gives_up else left

    def delay_after(self, problem: Broken | Busy) -> float:
        """Seconds to wait before the next try. Raises the call's error if there is to be none."""
        policy = self.config.retry_policy
        if isinstance(problem, Interrupted) and not self._slow:
            self.expect_silence()
            self.wakes &= not self.may_block  # input that nothing reads would undo every pause
        elif self._deadline is None:
            self.progress()
        left = float("inf") if self._deadline is None else self._deadline - time.monotonic()
        if isinstance(problem, Stalled) and left <= _LAST_LOOK:
            message = f"{self.operation} made no progress for {self._limit:g} s"
            hint = "Pass a larger `request_timeout`, or 0 for none."
            raise self.error(TimeoutException, message, hint=hint) from None
        if isinstance(problem, Stalled) and (self.may_block or self._slow):
            self.may_have_acted = True
            return 0
        if isinstance(problem, Interrupted) and policy.retries and left > policy.backoff:
            # It is no failure, and a quiet command may sit through any number of snapshots.
            self.may_have_acted = True
            return policy.backoff

        allowed = policy.retries
        if self.route not in answered and not self.config.chose_retries:
            allowed = _RETRIES_FOR_A_STRANGER
        delay = min(policy.backoff * 2.0 ** min(self._failures, 60), policy.max_backoff)
        delay *= 0.75 + os.urandom(1)[0] / 1020  # so that many clients do not come back together
        delay = max(delay, problem.retry_after) if isinstance(problem, Busy) else delay
        # Many callers may be waiting for each turn, so by default only the deadline ends that.
        counts = self.config.chose_retries or not isinstance(problem, Throttled)
        is_spent = counts and self._failures >= allowed
        if is_spent or delay >= left or isinstance(problem, Refused):
            raise self.final(problem) from None

        self._failures += counts
        self.may_have_acted |= not isinstance(problem, Unconnected | Throttled)
        if logger := self.config.logger:
            logger.warning(
                "%s: %s; retry %d in %.2f s", self.operation, problem, self._failures or 1, delay
            )
        return delay

    def final(self, problem: Broken | Busy) -> SandlotException:
        if isinstance(problem, Busy):
            return problem.error
        route = self.route
        way = f" through the proxy at {route.proxy.host}:{route.proxy.port}" if route.proxy else ""
        return self.error(
            SandboxUnreachableException,
            f"cannot reach the server at {route.scheme}://{route.authority}{way}: {problem}",
            hint=problem.hint if isinstance(problem, Refused) else None,
        )
