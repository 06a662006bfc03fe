"""A whole soak: a storm in which the server is killed, a calm in which it is not, and an audit."""

import asyncio
import itertools
import random
import socket
import sys
import time
from contextlib import suppress

from bench.soak import audit, gauges
from bench.soak.ledger import Ledger
from bench.soak.life import PATIENCE, Life, World
from sandlot import RetryPolicy, Sandlot
from tests import harness

_CALM_SHARE = 0.4
_CALM_ROUNDS = 8
_MOST_FAILURES = 100


class GaveUp(Exception):
    pass


def _free_port():
    """Below the usual ephemeral range, so that no connection takes it while the server is down."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.randrange(20000, 32000))) as held,
        ):
            return held.getsockname()[1]


class Soak:
    settling = 30  # seconds for teardowns to finish, and the pool to fill

    def __init__(self, data_dir, lifecycles, at_once, kills, seed):
        self.lifecycles, self.at_once, self.kills, self.seed = lifecycles, at_once, kills, seed
        self.ledger, self.readings, self.restarts = Ledger(), [], []
        self.done = self.most_alive = 0
        self.ports = _free_port(), _free_port()
        self.server = harness.Server(
            data_dir,
            grpc_port=self.ports[1],
            pool_size=min(8, at_once // 4 + 1),
            memory_overcommit=1000,  # each has the default size, and uses next to none of it
        )
        self.server.port = self.ports[0]
        self._random = random.Random(seed)
        self._restarting = False
        self._began = time.monotonic()

    @property
    def seconds(self):
        return time.monotonic() - self._began

    def run(self):
        """Leaves nothing behind, unless that is among the ledger's failures."""
        harness.plant_seed(self.server.data_dir)
        self._start()
        try:
            asyncio.run(self._run())
        except* GaveUp as group:
            self.ledger.fail(f"gave up: {group.exceptions[0]}")
        finally:
            self._remove()

    def _start(self):
        began = time.monotonic()
        self.server.start(PATIENCE)
        self.restarts.append(time.monotonic() - began)

    def _remove(self):
        server = self.server
        if server.process.poll() is not None:
            server.start(PATIENCE)
        for team in (each["name"] for each in server.api.get(f"{audit.V1}/teams").json()):
            for each in [*audit.pages(server, team, "/v2/sandboxes")]:
                server.api.delete(f"/sandboxes/{each['sandboxID']}", headers={"Sandlot-Team": team})
        try:
            server.remove()
        except AssertionError as error:
            self.ledger.fail(f"the server did not stop cleanly: {str(error)[-2000:]}")

    async def _make_world(self):
        api, policy = self.server.api, RetryPolicy(retries=PATIENCE, max_backoff=2)
        team = {"name": audit.RECORDED, "transcripts": True}
        api.post(f"{audit.V1}/teams", json=team).raise_for_status()
        key = api.post(f"{audit.V1}/keys", json={"team": audit.RECORDED}).json()["key"]
        options = self.server.options | {"retries": policy, "request_timeout": PATIENCE}
        clients = [Sandlot(**options, http_version=each) for each in ("2", "1.1")]
        volumes = [await clients[0].AsyncVolume.create(f"volume-{n}") for n in range(4)]
        for name in (secrets := [f"secret-{n}" for n in range(8)]):
            await clients[0].AsyncSecret.create(name, "first", {"by": "nobody"})
            self.ledger.secrets[name][1] = ["nobody"]
        # Without idling, nearly all would be waiting for a create, with nothing to lose.
        return World(
            clients, Sandlot(**options | {"api_key": key}), volumes, secrets, self.at_once / 20
        )

    async def _run(self):
        world = await self._make_world()
        storm = self.lifecycles - int(self.lifecycles * _CALM_SHARE)
        calm = self.lifecycles - storm
        rounds = max(2, min(_CALM_ROUNDS, calm // self.at_once))
        edges = [storm + calm * n // rounds for n in range(rounds + 1)]
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch())
            await self._round(world, range(storm), self.kills)
            for start, end in itertools.pairwise(edges):
                await self._round(world, range(start, end), 0)
                self.readings.append(gauges.read(self.server, self.ports, self.done))
                self._say(self.readings[-1])
            watching.cancel()
        for each in gauges.growth(self.readings):
            self.ledger.fail(each)
        await audit.shared_writes(world, self.ledger)
        audit.records(self.server, self.ledger)
        for each in world.volumes:
            await world.clients[0].AsyncVolume.destroy(each.volume_id)
        for each in world.secrets:
            await world.clients[0].AsyncSecret.destroy(each)
        for each in (*audit.rows_left(self.server), *self.server.data_dir.glob("volumes/*")):
            self.ledger.fail(f"left at the end: {each}")

    async def _round(self, world, numbers, kills):
        """Ends with the server at rest."""
        waiting = iter(numbers)

        async def work():
            for number in waiting:
                await Life(world, self.ledger, self.seed, number).live()
                self.done += 1

        async with asyncio.TaskGroup() as tasks:
            for _ in range(self.at_once):
                tasks.create_task(work())
            tasks.create_task(self._kill_after(sorted(self._random.choices(numbers, k=kills))))
        with suppress(AssertionError):
            await asyncio.to_thread(
                harness.eventually, lambda: not gauges.leaks(self.server), self.settling
            )
        for each in gauges.leaks(self.server)[:10]:
            self.ledger.fail(f"left after {self.done} lifecycles: {each}")
        await asyncio.sleep(min(world.idle, 6))  # for volumes to unmount, and the server to tidy

    async def _kill_after(self, counts):
        for count in counts:
            while self.done < count:  # noqa: ASYNC110 (its coarseness is part of the chance)
                await asyncio.sleep(0.05)
            await asyncio.sleep(self._random.uniform(0, 0.5))
            self._restarting = True
            await asyncio.to_thread(self._crash, self._random.random() < 0.2, self._random.random())
            self._restarting = False

    def _crash(self, again, when):
        self.server.crash()
        self.ledger.crashes += 1
        if again:  # late in its start, when it is recovering
            self.server.launch()
            time.sleep(self.restarts[-1] * (0.6 + 0.4 * when))
            self.server.crash()
            self.ledger.counts["killed while starting"] += 1
        self._start()

    async def _watch(self):
        for tick in itertools.count(1):
            await asyncio.sleep(1)
            self.most_alive = max(self.most_alive, len(self.server.machines()))
            if not self._restarting and (code := self.server.process.poll()) is not None:
                raise GaveUp(f"the server ended by itself, with {code}")
            if len(self.ledger.failures) > _MOST_FAILURES:
                raise GaveUp("too many failures")
            if tick % 30 == 0:
                self._say(
                    f"{self.done} lifecycles, {len(self.server.machines())} sandboxes, "
                    f"{self.ledger.crashes} kills, {len(self.ledger.failures)} failures"
                )

    def _say(self, what):
        print(f"{self.seconds:5.0f} s: {what}", file=sys.stderr, flush=True)
