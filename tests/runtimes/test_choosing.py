"""Who gets which runtime. Nothing that asks for a microVM ever gets a container."""

import copy

from tests.harness import eventually
from tests.operation.support import V1, ok, refused, team_on
from tests.runtimes.seed import seed
from tests.runtimes.support import BOTH, HOST_KERNEL, SETTINGS, ask_for, create_on, runtime_of
from tests.templates.building import build


def assert_requires_vms(server, who):
    with create_on(server) as sandbox:
        assert runtime_of(sandbox) == "microvm"
    refusal = 403, f"{who} requires microvm"
    refused(ask_for(server, isolation="container"), *refusal)
    template = {"name": "plain", "isolation": "container"}
    refused(server.api.post("/v3/templates", json=template), *refusal)
    assert kernel_of_a_step(server) != HOST_KERNEL


def kernel_of_a_step(server):
    log = build(server, "echo kernel=$(uname -r)").log
    (line,) = (each for each in log.splitlines() if each.startswith("kernel="))
    return line.removeprefix("kernel=")


def test_a_teams_requirement_covers_its_builds_and_what_it_had_before(server):
    with team_on(server, "guarded") as team:
        theirs = copy.copy(server)
        theirs.api, theirs.key = team.api, team.key
        assert kernel_of_a_step(theirs) == HOST_KERNEL  # which is now in its build cache
        earlier = create_on(theirs)
        snapshot = earlier.create_snapshot().snapshot_id
        earlier.pause()
        ok(server.api.patch(f"{V1}/teams/guarded", json={"isolation": "microvm"}))

        assert_requires_vms(theirs, "team guarded")
        resuming = team.api.post(f"/sandboxes/{earlier.sandbox_id}/connect", json={"timeout": 60})
        for reply in (resuming, ask_for(theirs, snapshot)):
            refused(reply, 403, "has container isolation")
        with create_on(server) as anothers:
            assert runtime_of(anothers) == "container"


def test_a_snapshot_starts_only_in_the_runtime_that_took_it(server, create):
    sandboxes = {each: create(isolation=each) for each in BOTH}
    for own, other in (BOTH, BOTH[::-1]):
        snapshot = sandboxes[own].create_snapshot().snapshot_id
        assert runtime_of(create(snapshot, isolation=None)) == own
        refused(ask_for(server, snapshot, isolation=other), 400, f"has {own} isolation")
        rollback = f"{V1}/sandboxes/{sandboxes[other].sandbox_id}/rollback"
        refused(server.api.post(rollback, json={"snapshotID": snapshot}), 400, f"has {own}")
        assert runtime_of(sandboxes[other]) == other


def test_a_servers_requirement_covers_its_builds(world):
    with world.server(source=seed(), **SETTINGS, isolation="microvm") as server:
        assert_requires_vms(server, "this server")


def test_without_emulation_it_is_kvm_or_a_refusal_that_leaves_nothing(world):
    with world.server(source=seed(), **SETTINGS | {"vm_emulation": "false"}) as server:
        reply = ask_for(server, isolation="microvm")
        if reply.is_success:
            pid = server.agent_pid(reply.json()["sandboxID"])
            with open(f"/proc/{pid}/cmdline") as arguments:  # noqa: PTH123
                assert "-accel\0kvm\0" in arguments.read()
        else:
            refused(reply, 400, "SANDLOT_VM_EMULATION=true")
            assert server.running() == []
            eventually(lambda: not server.traces())
