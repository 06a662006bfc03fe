"""Two nodes on loopback, over a real PostgreSQL that syncs its commits, and a real S3 server."""

import multiprocessing
import os
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from statistics import median

import psycopg
from e2b import Sandbox

from bench.baselines import timed
from bench.rows import Row, relative
from sandlot.server.cluster.nodes import Report
from sandlot.server.records import EventType
from sandlot.server.store import events, nodes
from sandlot.server.store.postgres import SharedStore
from tests import harness
from tests.cluster.services import S3, Postgres
from tests.cluster.support import Cluster
from tests.pause import guest

_ON_RECORD, _PAGE, _NODES = 100_000, 100, 100
# Copies of one paused sandbox's row, each with metadata, a line of history and an event.
_FILL = """
CREATE TEMP TABLE copies AS SELECT s.*, n FROM sandboxes s, generate_series(1, {count}) n;
UPDATE copies SET id = left(md5(n::text), 20), started_at = started_at - n, node = '',
  idempotency_key = md5(n::text);
INSERT INTO sandboxes SELECT {columns} FROM copies;
INSERT INTO sandbox_metadata SELECT id, 'job', 'job-' || n FROM copies;
INSERT INTO history SELECT md5(id), team_id, 'base', 'base', build_id, cpus, memory_mb, started_at,
  end_at, 'killed', '', 1, 1, 1, false FROM copies;
UPDATE counters SET value = value + {count} WHERE name = 'events';
INSERT INTO events SELECT value - n + 1, started_at, 'sandbox.created', team_id, id, NULL, NULL,
  '{{}}' FROM copies, counters WHERE name = 'events';
"""


def _cpu_seconds(pid):
    """With its children, living or reaped."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    ticks = sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, children))


def _cost(work, process, count, do):
    """Less what the process uses while nothing is asked of it."""
    before, began = _cpu_seconds(process.pid), time.monotonic()
    for _ in range(count):
        do()
    busy, took = _cpu_seconds(process.pid), time.monotonic() - began
    time.sleep(5)
    idle = (_cpu_seconds(process.pid) - busy) / 5
    each = (busy - before - idle * took) / count * 1e3
    return Row(work, f"{each:.2f} ms", "", each, "ms")


def _fill(cluster, count):
    sandbox = cluster.client("a").Sandbox.create()
    sandbox.pause(hibernate=True)
    with psycopg.connect(cluster.shared["database_url"], autocommit=True) as database:
        columns = (each.name for each in database.execute("TABLE sandboxes").description)
        database.execute(_FILL.format(count=count, columns=", ".join(columns)))
        database.execute("VACUUM ANALYZE")  # as PostgreSQL does by itself, within a minute


def _in_turn(work, rounds, measure, few, many, target):
    pairs = [(measure(many), measure(few)) for _ in range(rounds)]
    large, small = zip(*pairs, strict=True)
    return relative(f"{_ON_RECORD:,} on record: {work}", large, "few", small, target)


def _on_record(few, many):
    _fill(few, _PAGE), _fill(many, _ON_RECORD)
    few, many = few.nodes["a"], many.nodes["a"]
    running = {node: Sandbox.create(**node.options).sandbox_id for node in (few, many)}

    def create(node):
        time.sleep(0.25)  # for the pool
        began = time.perf_counter()
        with Sandbox.create(**node.options):
            return time.perf_counter() - began

    def get(path, **params):
        def measure(node):
            url = path.format(running[node])
            return timed(lambda: node.api.get(url, params=params).raise_for_status())

        return measure

    yield _in_turn("create", 40, create, few, many, 2)
    for work, measure in {
        "get": get("/sandboxes/{}"),
        "a page of list": get("/v2/sandboxes"),
        "a list of those running": get("/v2/sandboxes", state="running"),
        "a list by metadata": get("/v2/sandboxes", metadata="job=job-7"),
    }.items():
        yield _in_turn(work, 200, measure, few, many, 2)


def _forwarding(cluster):
    owned = cluster.client("b", on="b").Sandbox.create(timeout=3600)
    far, near = (Sandbox.connect(owned.sandbox_id, 3600, **cluster.nodes[x].options) for x in "ab")
    pairs = [[timed(each.commands.run, "true") for each in (far, near)] for _ in range(500)]
    forwarded, local = zip(*pairs, strict=True)
    yield relative("A forwarded command", forwarded, "local", local, 1.5)
    entry = cluster.nodes["a"].process
    yield _cost(
        "The forwarding node's CPU, for each", entry, 1000, lambda: far.commands.run("true")
    )

    guest.hold(owned, 256)
    away, back = [], []
    for node in "ababa":
        away.append(timed(lambda: owned.pause(hibernate=True)))
        harness.eventually(lambda: not cluster.node_of(owned.sandbox_id, cluster.nodes["a"]))
        back.append(timed(cluster.client("a", on=node).Sandbox.connect, owned.sandbox_id))
    for work, samples in {"hibernate to S3": away, "resume on another node": back}.items():
        yield Row(
            f"With 256 MiB in use: {work}", f"{median(samples):.2f} s", "", median(samples), "s"
        )
    owned.kill()


def _add_events(url, seconds):
    with closing(SharedStore(url, multiprocessing.current_process().name)) as store:
        count, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            store.run_now(events.add, EventType.SANDBOX_UPDATED, None, "bench", {})
            count += 1
        return count


def _database(cluster, postgres):
    node, process = cluster.nodes["a"], postgres.process
    yield _cost(
        "PostgreSQL's CPU for a create and a kill",
        *(process, 200, lambda: Sandbox.create(**node.options).kill()),
    )
    with Sandbox.create(**node.options) as sandbox:
        path = f"/sandboxes/{sandbox.sandbox_id}"
        yield _cost("PostgreSQL's CPU for a get", process, 2000, lambda: node.api.get(path))
    before = _cpu_seconds(process.pid)
    time.sleep(20)
    idle = (_cpu_seconds(process.pid) - before) / 20 / len(cluster.nodes) * 1e3
    yield Row("PostgreSQL's CPU for an idle node, each second", f"{idle:.2f} ms", "", idle, "ms")

    with closing(SharedStore(url := postgres.new_database(), "bench")) as store:
        said = asdict(Report("10.0.0.1", 8702, "0", False, 9, 9, 9, 0.5, [], ["0" * 8] * 64))
        for number in range(_NODES):
            store.run_now(nodes.report, f"node-{number}", said)
        work = f"PostgreSQL's CPU for a heartbeat among {_NODES} nodes"
        yield _cost(work, process, 2000, lambda: store.run_now(nodes.report, "node-0", said))
    with multiprocessing.get_context("spawn").Pool(4) as writers:
        rate = sum(writers.starmap(_add_events, [(url, 5)] * 4)) / 5
    yield Row("Commits with an event, from 4 writers", f"{rate:.0f} a second", "", rate, "a second")


def cluster(serve, baselines):
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=harness.CACHE)))
        postgres = stack.enter_context(Postgres(work / "postgres", durable=True))

        def start(name, *more, **settings):
            (work / name).mkdir()
            return Cluster(work / name, postgres, *more, **settings)

        # First, since vacuuming after the others would count.
        with start("costs", pool_size=2) as costs:
            yield from _database(costs, postgres)
        with S3(work / "s3") as s3, start("two", s3, shelve_after=0) as two:
            yield from _forwarding(two)
        with (
            start("few", names="a", pool_size=2) as few,
            start("many", names="a", pool_size=2) as many,
        ):
            try:
                yield from _on_record(few, many)
            finally:
                for each in (few, many):
                    with psycopg.connect(each.shared["database_url"]) as database:
                        database.execute("DELETE FROM sandboxes WHERE node = ''")
