"""One operation of the SDK, through all its tries: its key, its deadline and its errors."""

import os
import time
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

E = TypeVar("E", bound=SandlotException)

# A server that has answered before is probably restarting. Another is probably a wrong URL.
answered: set[Route] = set()


class Busy(Exception):
    """An answer that is worth asking again. `error` is raised if that does not help."""

    def __init__(self, error: SandlotException, retry_after: float = 0) -> None:
        super().__init__(error.message)
        self.error = error
        self.retry_after = retry_after


class Call:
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
        self._failures = 0
        self._deadline: float | None = None
        self.timeout = config.request_timeout
        if request_timeout is not None:
            self.timeout = self.seconds(request_timeout, "request_timeout")
        self.progress()

    def error(self, kind: type[E], message: str, **details: Any) -> E:
        return kind(message, operation=self.operation, sandbox_id=self.sandbox_id, **details)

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

    def progress(self) -> None:
        """Starts `request_timeout` afresh."""
        self._deadline = self.timeout and time.monotonic() + self.timeout

    def no_deadline(self) -> None:
        """For a stream that has begun, and may now be quiet for ever."""
        self._deadline = None

    def healthy(self) -> None:
        """For a stream that has delivered something. Its next break gets all the retries."""
        self._failures, self._deadline = 0, None

    def patience(self) -> float | None:
        """How long the next wait on the network may take."""
        policy = self.config.retry_policy
        if self._deadline is None:
            return policy.stall_timeout if policy.retries else None
        left = max(self._deadline - time.monotonic(), _LAST_LOOK)
        return min(policy.stall_timeout, left) if policy.retries else left

    def delay_after(self, problem: Broken | Busy) -> float:
        """Seconds to wait before the next try. Raises the call's error if there is to be none."""
        policy = self.config.retry_policy
        if self._deadline is None:
            self.progress()
        left = float("inf") if self._deadline is None else self._deadline - time.monotonic()
        if isinstance(problem, Stalled) and left <= _LAST_LOOK:
            message = f"{self.operation} made no progress for {self.timeout:g} s"
            hint = "Pass a larger `request_timeout`, or 0 for none."
            raise self.error(TimeoutException, message, hint=hint) from None
        if isinstance(problem, Stalled) and self.may_block:
            return 0

        allowed = policy.retries
        if self.route not in answered and not self.config.chose_retries:
            allowed = _RETRIES_FOR_A_STRANGER
        delay = min(policy.backoff * 2.0 ** min(self._failures, 60), policy.max_backoff)
        delay *= 0.75 + os.urandom(1)[0] / 1020  # so that many clients do not come back together
        delay = max(delay, problem.retry_after) if isinstance(problem, Busy) else delay
        if self._failures >= allowed or delay >= left or isinstance(problem, Refused):
            raise self.final(problem) from None

        self._failures += 1
        self.may_have_acted |= not isinstance(problem, Unconnected)
        if logger := self.config.logger:
            logger.warning(
                "%s: %s; retry %d in %.2f s", self.operation, problem, self._failures, delay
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
