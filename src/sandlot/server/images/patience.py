"""How long a pull waits for a registry that is busy or failing."""

import asyncio
import random
from collections.abc import Callable

from sandlot.server.errors import LimitReached
from sandlot.server.images.session import Busy

# Docker Hub counts pulls over six hours.
MAX_WAIT_SECONDS = {429: 6 * 3600, 503: 15 * 60}
_LONGEST_BACKOFF = 300
_LONGEST_PAUSE = 15 * 60


class Patience:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._waited = dict.fromkeys(MAX_WAIT_SECONDS, 0.0)
        self._backoff = 1

    async def wait_out(self, busy: Busy) -> None:
        """Raises LimitReached once it has waited long enough."""
        limit = MAX_WAIT_SECONDS[busy.status]
        if (left := limit - self._waited[busy.status]) <= 0:
            raise LimitReached(f"{busy}, still, after {limit // 60} minutes")
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        # The spread keeps builds that were turned away together from returning together.
        asked = self._backoff * random.uniform(0.5, 1) if busy.seconds is None else busy.seconds
        seconds = max(1, min(asked, _LONGEST_PAUSE, left))
        self._waited[busy.status] += seconds
        self._say(f"{busy}: trying again in {seconds:.0f} s")
        await asyncio.sleep(seconds)
