"""The timing of a stream: keepalives while it is quiet, and its deadline."""

import math
import time
from dataclasses import dataclass

from sandlot.server.errors import DeadlineExceeded


@dataclass(frozen=True, slots=True)
class Pace:
    keepalive: float  # seconds
    deadline: float = math.inf  # on the monotonic clock

    def patience(self) -> float:
        """How long to wait for the next event."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise DeadlineExceeded("the stream reached its timeout")
        return min(self.keepalive, left)
