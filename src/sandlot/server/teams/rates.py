"""Holds each team to its rate of requests."""

import math
import time
from collections.abc import Callable
from functools import partial

from sandlot.server.errors import RateLimited
from sandlot.server.store import Store, usage
from sandlot.server.tenancy import Team


def _with_one_more(team: Team, limit: int, spent: float, seconds_ago: float) -> float:
    """A team may spend a minute's requests at once, and earns them back evenly."""
    spent = max(0, min(spent, limit) - seconds_ago * limit / 60)
    if spent + 1 > limit:
        raise RateLimited(
            f"team {team.id} has reached its limit of {limit} requests a minute",
            math.ceil((spent + 1 - limit) * 60 / limit),
        )
    return spent + 1


class Rates:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._spent: dict[str, tuple[float, float]] = {}  # how many, and as of when

    def spend(self, team: Team) -> None:
        if (limit := team.limits.requests_per_minute) is not None:
            time = self._clock()
            spent, then = self._spent.get(team.id, (0, time))
            self._spent[team.id] = _with_one_more(team, limit, spent, time - then), time

    def forget(self, team_id: str) -> None:
        self._spent.pop(team_id, None)


async def spend_across_nodes(store: Store, team: Team) -> None:
    if (limit := team.limits.requests_per_minute) is not None:
        await store.run(usage.spend_request, team.id, partial(_with_one_more, team, limit))
