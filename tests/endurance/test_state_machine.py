"""Random lives of sandboxes, on a real server, against a model."""

from dataclasses import dataclass, replace

import pytest
from e2b import Sandbox
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.harness import eventually
from tests.pause import guest
from tests.pause.guest import post, rest, run

ANY = st.integers(0, 11)
MOST = 4


@dataclass
class Model:
    state: str
    file: int
    memory: int | None  # what a file in /dev/shm holds, which only saved memory keeps


class Lives(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.server, self.alive, self.snapshots, self.clock = server, {}, {}, 0

    def pick(self, n):
        return list(self.alive.items())[n % len(self.alive)]

    def add(self, sandbox, model):
        self.alive[sandbox] = replace(model, state="running")

    def create(self, template=None):
        lifecycle = {"on_timeout": "pause"}
        return Sandbox.create(template, timeout=3600, lifecycle=lifecycle, **self.server.options)

    @initialize()
    def begin(self):
        self.add(self.create(), Model("running", 0, None))
        self.write(0)

    @rule(n=ANY)
    def write(self, n):
        sandbox, model = self.pick(n)
        if model.state == "running":
            model.file = model.memory = self.clock = self.clock + 1
            run(sandbox, f"echo {self.clock} | tee file /dev/shm/memory")

    @rule(n=ANY, to=st.sampled_from(["frozen", "hibernated", "stopped"]))
    def pause(self, n, to):
        sandbox, model = self.pick(n)
        body = {"memory": to != "stopped", "hibernate": to == "hibernated"}
        works = model.state == "running" or (model.state, to) == ("frozen", "hibernated")
        assert post(self.server, sandbox, "pause", **body).status_code == (204 if works else 409)
        if works:
            model.state, model.memory = to, None if to == "stopped" else model.memory

    @rule(n=ANY)
    def time_out(self, n):
        sandbox, model = self.pick(n)
        status = post(self.server, sandbox, "timeout", timeout=0).status_code
        assert status == (204 if model.state == "running" else 404)
        if model.state == "running":
            eventually(lambda: rest(self.server, sandbox) == "frozen")
            model.state = "frozen"

    @rule(n=ANY, memory=st.sampled_from([True, True, False]))
    def connect(self, n, memory):
        sandbox, model = self.pick(n)
        status = post(self.server, sandbox, "connect", memory=memory, timeout=3600).status_code
        assert status == (200 if model.state == "running" else 201)
        if model.state != "running":
            model.state, model.memory = "running", model.memory if memory else None

    @precondition(lambda self: len(self.alive) < MOST)
    @rule(n=ANY, memory=st.booleans())
    def fork(self, n, memory):
        sandbox, model = self.pick(n)
        reply = post(self.server, sandbox, "fork", memory=memory, timeout=3600)
        assert reply.status_code == (201 if model.state == "running" else 409)
        if reply.is_success:
            fork = Sandbox.connect(reply.json()[0]["sandbox"]["sandboxID"], **self.server.options)
            self.add(fork, model if memory else replace(model, memory=None))

    @rule(n=ANY, name=st.sampled_from("ab"), memory=st.booleans())
    def snapshot(self, n, name, memory):
        sandbox, model = self.pick(n)
        reply = post(self.server, sandbox, "snapshots", name=name, memory=memory)
        assert reply.status_code == (201 if model.state == "running" else 409)
        if reply.is_success:
            self.snapshots[name] = replace(model, memory=model.memory if memory else None)

    @precondition(lambda self: self.snapshots)
    @rule(n=ANY, which=ANY, in_place=st.booleans())
    def go_back(self, n, which, in_place):
        name, then = list(self.snapshots.items())[which % len(self.snapshots)]
        if in_place or len(self.alive) == MOST:
            sandbox, _ = self.pick(n)
            post(self.server, sandbox, "rollback", snapshotID=name).raise_for_status()
        else:
            sandbox = self.create(name)
        self.add(sandbox, then)

    @rule(name=st.sampled_from("ab"))
    def delete_snapshot(self, name):
        existed = self.snapshots.pop(name, None) is not None
        assert Sandbox.delete_snapshot(name, **self.server.options) == existed

    @precondition(lambda self: len(self.alive) > 1)
    @rule(n=ANY)
    def kill(self, n):
        sandbox, _ = self.pick(n)
        assert sandbox.kill()
        del self.alive[sandbox]

    @rule(how=st.sampled_from(["crash", "stop", "reboot"]))
    def restart(self, how):
        if how != "reboot":
            getattr(self.server, how)()
            self.server.start()
            return
        for sandbox, model in self.alive.items():
            if model.state == "running":
                run(sandbox, "sync")
        guest.reboot(self.server)
        for model in self.alive.values():
            if model.state != "hibernated":
                model.state, model.memory = "stopped", None

    @invariant()
    def the_server_and_the_host_agree_with_the_model(self):
        listed = self.server.api.get("/v2/sandboxes").json()
        states = {each["sandboxID"]: each["pauseState"] or each["state"] for each in listed}
        assert states == {each.sandbox_id: model.state for each, model in self.alive.items()}
        assert self.server.machines() == states.keys()
        assert len(list(self.server.data_dir.glob("snapshots/*"))) == len(self.snapshots)
        for sandbox, model in self.alive.items():
            assert rest(self.server, sandbox) == model.state
            if model.state == "running":
                found = run(sandbox, "cat file /dev/shm/memory; true").split()
                assert found == [str(each) for each in (model.file, model.memory) if each]

    def teardown(self):
        for sandbox in self.alive:
            sandbox.kill()
        for name in self.snapshots:
            Sandbox.delete_snapshot(name, **self.server.options)
        eventually(lambda: not self.server.traces())


@pytest.mark.timeout(900)
def test_any_life_matches_the_model(start_server):
    server = start_server(hibernate_after=9999)
    few = settings(
        max_examples=8,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        phases=["generate"],  # shrinking would take hours
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Lives(server), settings=few)
