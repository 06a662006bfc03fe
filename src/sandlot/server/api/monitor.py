"""What operators watch: Prometheus's metrics, and a line in the log for each request."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from sandlot import __version__
from sandlot.server import logs
from sandlot.server.api.services import Services
from sandlot.server.errors import Unavailable
from sandlot.server.model import MIB
from sandlot.server.tenancy import Share, Team

PATH = "/metrics"
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_RESOURCES = {"sandboxes": 1, "cpus": 1, "memory_bytes": MIB, "disk_bytes": MIB}

log = logging.getLogger("sandlot.requests")


def _gauge(
    name: str, about: str, labels: str, values: Mapping[tuple[str, ...], float] | float
) -> Metric:
    family = GaugeMetricFamily(f"sandlot_{name}", about, labels=labels.split())
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(key, value)
    return family


class Monitor:
    def __init__(self, services: Services, log_requests: bool) -> None:
        self._services = services
        self._log_requests = log_requests
        self._used: dict[Team, Share] = {}
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)
        self._requests = prometheus.Counter(
            "sandlot_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        self._waits = prometheus.Histogram(
            "sandlot_request_seconds",
            "From a request's arrival to the start of its answer.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def answered(self, method: str, route: str, path: str, status: int, seconds: float) -> None:
        """`route` is one of a fixed few. `path` has no query, which can be a credential."""
        method = method if method in _METHODS else "OTHER"
        self._requests.labels(method, route, status).inc()
        self._waits.labels(method, route).observe(seconds)
        if self._log_requests:
            ms, path = round(seconds * 1000, 1), ascii(path[:300])[1:-1]
            fields = {"method": method, "path": path, "route": route, "status": status, "ms": ms}
            log.info("%s %s %d %.1f ms", method, path, status, ms, extra={logs.FIELDS: fields})

    async def response(self) -> Response:
        # Only of those that have a limit, since counting takes a pass over all that is stored.
        quotas, self._used = self._services.quotas, {}
        with suppress(Unavailable):
            for team in quotas.teams.all():
                if any(getattr(team.limits, name) is not None for name in Share._fields):
                    self._used[team] = await quotas.used(team.id)
        content = prometheus.generate_latest(self._registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterable[Metric]:
        services, tools = self._services, self._services.builds.tools
        yield _gauge("info", "The server's version.", "version", {(__version__,): 1})
        yield from self._of_sandboxes()
        yield from self._of_teams()
        yield _gauge("pool_sandboxes", "Warm and unclaimed.", "", len(tools.pool.systems()))
        yield _gauge("builds", "Running or queued.", "", len(services.builds.running()))
        free = tools.capacity.free_disk_mb() * MIB
        yield _gauge("disk_free_bytes", "On the data folder's filesystem.", "", free)
        short = tools.capacity.shortage() is not None
        yield _gauge("host_short", "1 while creates are refused for lack of room.", "", short)
        hooks = services.webhooks.of_team(None)
        failing = Counter[tuple[str, ...]]((x.webhook.team_id,) for x in hooks if x.failing_since)
        yield _gauge("webhooks_failing", "Whose last delivery failed.", "team", failing)

        events = CounterMetricFamily("sandlot_events", "Events logged.", labels=["team", "type"])
        for (team_id, kind), count in services.feed.counts.items():
            events.add_metric([team_id or "", kind], count)
        yield events
        ends = CounterMetricFamily("sandlot_sandbox_ends", "By why.", labels=["team", "kind"])
        for labels, count in services.fleet.ends.items():
            ends.add_metric(labels, count)
        yield ends

    def _of_sandboxes(self) -> Iterator[Metric]:
        teams = self._services.quotas.teams.all()
        counts: Counter[tuple[str, ...]] = Counter({(each.id, "running"): 0 for each in teams})
        cpus: dict[tuple[str, ...], float] = {}
        memory: Counter[tuple[str, ...]] = Counter()
        for sandbox in self._services.fleet.sandboxes.values():
            counts[sandbox.team_id, sandbox.record.rest or "running"] += 1
            if sandbox.metrics and not sandbox.paused:
                sample, team = sandbox.metrics.latest(), (sandbox.team_id,)
                cpus[team] = cpus.get(team, 0) + sample.cpu_percent / 100 * sample.cpus
                memory[team] += sample.memory_used
        yield _gauge("sandboxes", "Running, frozen, hibernated or stopped.", "team state", counts)
        yield _gauge("sandbox_cpus_busy", "CPUs that running sandboxes use.", "team", cpus)
        yield _gauge("sandbox_memory_bytes", "What running sandboxes use.", "team", memory)

    def _of_teams(self) -> Iterator[Metric]:
        used: dict[tuple[str, ...], float] = {}
        most: dict[tuple[str, ...], float] = {}
        for team, share in self._used.items():
            limits = [getattr(team.limits, name) for name in Share._fields]
            for (name, unit), limit, amount in zip(_RESOURCES.items(), limits, share, strict=True):
                if limit is not None:
                    used[team.id, name], most[team.id, name] = amount * unit, limit * unit
        yield _gauge("team_used", "What counts against a limit.", "team resource", used)
        yield _gauge("team_limit", "A team's limit.", "team resource", most)
