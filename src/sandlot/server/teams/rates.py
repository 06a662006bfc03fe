"""Holds each team to its rate of requests."""

import math
import time
from collections.abc import Callable

from sandlot.server.errors import RateLimited
from sandlot.server.tenancy import Team


class Rates:
    """A team may spend a minute's requests at once, and earns them back evenly."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._spent: dict[str, tuple[float, float]] = {}  # how many, and as of when

    def spend(self, team: Team) -> None:
        if (limit := team.limits.requests_per_minute) is None:
            return
        time = self._clock()
        spent, then = self._spent.get(team.id, (0, time))
        spent = max(0, min(spent, limit) - (time - then) * limit / 60)
        if spent + 1 > limit:
            raise RateLimited(
                f"team {team.id} has reached its limit of {limit} requests a minute",
                math.ceil((spent + 1 - limit) * 60 / limit),
            )
        self._spent[team.id] = spent + 1, time

    def forget(self, team_id: str) -> None:
        self._spent.pop(team_id, None)
