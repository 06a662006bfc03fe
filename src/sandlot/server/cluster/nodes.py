"""This node's view of the others, and whether it may still serve what it has.

A node is given up for lost only when both Kubernetes and the database have missed it for
`lost_after`. So it may serve for half of that after hearing from either. Once that has run out,
only the database can tell it what it still has.
"""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields

from sandlot.server.cluster.kubernetes import Kubernetes
from sandlot.server.errors import LimitReached, Unavailable
from sandlot.server.isolation import Isolation
from sandlot.server.store import Store
from sandlot.server.store import nodes as rows

BUILD_PREFIX = 8  # characters of a build's id, in a report
_FRESH_SECONDS = 10
_MISSED_BEAT_SECONDS = 2
_OUTAGE_SECONDS, _AFTER_OUTAGE_SECONDS = 5, 30
# In shares of a node's memory: what fetching a template, and forwarding, are worth avoiding.
_FETCH, _HOP, _CHANCE = 0.5, 0.02, 0.02

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Report:
    """Versions may differ during an upgrade, so each new field needs a default."""

    host: str
    port: int
    version: str
    draining: bool
    sandboxes: int
    running: int
    room_mb: int
    load: float
    isolations: list[str]
    builds: list[str] = field(default_factory=list)  # some whose layers it has


@dataclass(frozen=True, slots=True)
class Need:
    memory_mb: int
    build_id: str
    isolation: Isolation


class Nodes:
    def __init__(
        self, store: Store, kubernetes: Kubernetes, lost_after: float, report: Callable[[], Report]
    ) -> None:
        self.own = store.node
        self.reports: dict[str, Report] = {}
        self.silent_for: dict[str, float] = {}  # seconds, as of the last heartbeat
        self.cordoned = False
        self.kubernetes = kubernetes
        self._store = store
        self._report = report
        self._serving: set[str] = set()
        self._lease_seconds = lost_after / 2
        self._lease_ends = self._heard_at = self._calm_at = 0.0
        self._kubernetes_fails = False

    async def beat(self) -> None:
        began = time.monotonic()
        try:
            known = await self._store.run(rows.report, self.own, asdict(self._report()))
            await self._store.catch_up()  # it may have been given up just before that
        except Unavailable:
            self.note_outage()
            raise
        names = {each.name for each in fields(Report)}
        self.silent_for = {name: age for name, (age, _) in known.items()}
        self.reports = {
            name: Report(**{key: said[key] for key in said.keys() & names})
            for name, (_, said) in known.items()
        }
        if self._heard_at and time.monotonic() - self._heard_at > _OUTAGE_SECONDS:
            self.note_outage()
        self._heard_at = time.monotonic()
        self._lease_ends = max(self._lease_ends, began + self._lease_seconds)

    def note_outage(self) -> None:
        """Until now, callers may have been unable to prolong their timeouts."""
        self._calm_at = time.monotonic() + _AFTER_OUTAGE_SECONDS

    async def ask_kubernetes(self) -> None:
        began = time.monotonic()
        try:
            own, self._serving = await asyncio.gather(
                self.kubernetes.condition(self.own), self.kubernetes.serving()
            )
        except OSError as error:  # the last answer stands
            if not self._kubernetes_fails:
                log.error("Kubernetes cannot be reached: %s", error)
            self._kubernetes_fails = True
            return
        self._kubernetes_fails, self.cordoned = False, own.cordoned
        if own.ready and self.has_lease:
            self._lease_ends = max(self._lease_ends, began + self._lease_seconds)

    @property
    def has_lease(self) -> bool:
        return time.monotonic() < self._lease_ends

    def require_lease(self) -> None:
        if not self.has_lease:
            raise Unavailable(f"node {self.own} is cut off from its cluster")

    @property
    def is_in_touch(self) -> bool:
        return time.monotonic() - self._heard_at < _OUTAGE_SECONDS

    def is_calm(self) -> bool:
        """The database has been there long enough for callers to have prolonged their timeouts."""
        return self._calm_at < time.monotonic() < self._heard_at + _MISSED_BEAT_SECONDS

    def ready(self) -> list[str]:
        """In name order. If Kubernetes names none, it is this one, which has a request."""
        fresh = (
            x for x in self._serving if self.silent_for.get(x, _FRESH_SECONDS) < _FRESH_SECONDS
        )
        return sorted(fresh) or [self.own]

    def _working(self) -> list[str]:
        ready = self.ready()
        return [x for x in ready if x in self.reports and not self.reports[x].draining] or ready

    @property
    def first(self) -> str:
        """It does what only one should. For a moment, two may each think that they are it."""
        return self.ready()[0]

    def home_of(self, team_id: str) -> str:
        """Where its builds run. It changes only when that node goes, or rarely when one comes."""
        return max(
            self._working(), key=lambda x: hashlib.sha256(f"{team_id} {x}".encode()).digest()
        )

    def _with_room(self, need: Need, without: Collection[str]) -> dict[str, Report]:
        self.reports[self.own] = self._report()
        ready = {self.own, *self.ready()} - {*without}
        known = {x: self.reports[x] for x in ready if x in self.reports}
        return {
            name: report
            for name, report in known.items()
            if report.room_mb >= need.memory_mb and not report.draining
            if need.isolation in report.isolations
        }

    def only_others_have_room(self, need: Need) -> bool:
        fit = self._with_room(need, ())
        return bool(fit) and self.own not in fit

    def place(self, need: Need, without: Collection[str] = ()) -> str:
        """Raises LimitReached if no node has room."""
        fit = self._with_room(need, without)
        if not fit:
            # Harbor waits and tries again only on the words "maximum number of concurrent".
            raise LimitReached(
                "this cluster has reached its maximum number of concurrent sandboxes: no node that "
                f"is ready has room for {need.memory_mb} MiB with {need.isolation} isolation"
            )

        def cost(name: str) -> float:
            must_fetch = need.build_id[:BUILD_PREFIX] not in fit[name].builds
            extra = _FETCH * must_fetch + _HOP * (name != self.own)
            return fit[name].load + extra + random.uniform(0, _CHANCE)

        report = fit[chosen := min(fit, key=cost)]
        # Until it reports again, or a burst would all go there.
        with suppress(ZeroDivisionError):
            report.load += need.memory_mb / report.room_mb
        return chosen
