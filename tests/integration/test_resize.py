"""A running sandbox takes a new size, or is refused and stays as it was."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import CommandExitException, Sandbox

from tests.integration.sizes import HOLD, MIB, assert_size, hold, resize

HOST_MB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB

THREADS = """
import threading, time
for _ in range(5):
    threading.Thread(target=time.sleep, args=[600]).start()
print("ready", flush=True)
"""


def test_a_resize_reaches_running_threads_and_every_view(server, sandbox):
    next(iter(sandbox.commands.run(f"python3 -c '{THREADS}'", background=True)))
    sandbox.get_metrics()
    for body, size in [
        ({"cpuCount": 1}, (1, 1024)),
        ({"memoryMB": 128}, (1, 128)),
        ({"memoryMB": 128}, (1, 128)),
        ({"cpuCount": 2, "memoryMB": 1536}, (2, 1536)),
    ]:
        assert resize(server, sandbox, **body).status_code == 204
        assert_size(server, sandbox, *size)
    assert sandbox.get_metrics()[0].mem_total == 1024 * MIB


def test_the_new_limit_is_the_one_that_kills(server, sandbox):
    resize(server, sandbox, memoryMB=96).raise_for_status()
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("dd if=/dev/zero of=/dev/null bs=160M count=1")
    assert "the sandbox has 96 MiB" in caught.value.error
    resize(server, sandbox, memoryMB=256).raise_for_status()
    sandbox.commands.run("dd if=/dev/zero of=/dev/null bs=160M count=1")


def test_shrinking_below_what_is_in_use_kills_and_changes_nothing(server, sandbox):
    holder = hold(sandbox, HOLD % 200)
    reply = resize(server, sandbox, cpuCount=1, memoryMB=128)
    assert reply.status_code == 409
    assert 200 <= int(reply.json()["message"].partition(": ")[2].split()[0]) < 240
    assert [each.pid for each in sandbox.commands.list()] == [holder.pid]
    assert_size(server, sandbox, 2, 1024)
    assert resize(server, sandbox, memoryMB=256).status_code == 204
    assert [each.pid for each in sandbox.commands.list()] == [holder.pid]


def test_memory_that_the_kernel_holds_for_the_guest_counts_as_in_use(server, sandbox):
    pipes = "import os; held = [os.write(os.pipe()[1], bytes(8192)) for _ in range(9000)]"
    holder = hold(sandbox, pipes)
    assert resize(server, sandbox, memoryMB=64).status_code == 409
    assert [each.pid for each in sandbox.commands.list()] == [holder.pid]
    assert_size(server, sandbox, 2, 1024)


def test_dev_shm_cannot_shrink_below_its_content(server, sandbox):
    sandbox.commands.run("head -c 100M /dev/zero >/dev/shm/a")
    reply = resize(server, sandbox, memoryMB=160)
    assert reply.status_code == 409
    assert "/dev/shm" in reply.json()["message"]
    assert "100 MiB in use" in reply.json()["message"]
    assert_size(server, sandbox, 2, 1024)


def test_cache_does_not_stand_in_the_way_even_if_it_is_dirty(server, sandbox):
    sandbox.commands.run("head -c 200M /dev/zero >big")
    assert resize(server, sandbox, memoryMB=64).status_code == 204
    assert sandbox.commands.run("wc -c <big").stdout == f"{200 * MIB}\n"


def test_bad_requests_are_refused(server, sandbox):
    for body in [
        {},
        {"cpuCount": None},
        {"cpuCount": 0},
        {"cpuCount": 10**6},
        {"cpuCount": True},
        {"memoryMB": 63},
        {"memoryMB": 10**30},
        {"memoryMB": "256"},
        {"memoryMB": 256, "diskSizeMB": 1},
    ]:
        assert resize(server, sandbox, **body).status_code == 400, body
    assert_size(server, sandbox, 2, 1024)
    route = f"/sandlot/v1/sandboxes/{sandbox.sandbox_id}/resize"
    assert server.client().post(route, json={"cpuCount": 1}).status_code == 401
    sandbox.kill()
    assert resize(server, sandbox, cpuCount=1).status_code == 404


def test_a_repeated_create_still_finds_a_resized_sandbox(server):
    def create():
        body = {"templateID": "base", "memoryMB": 256}
        return server.api.post("/v2/sandboxes", json=body, headers={"Idempotency-Key": "resized"})

    with Sandbox.connect(create().json()["sandboxID"]) as sandbox:
        resize(server, sandbox, memoryMB=512).raise_for_status()
        again = create().json()
        assert (again["sandboxID"], again["memoryMB"]) == (sandbox.sandbox_id, 512)


def test_concurrent_resizes_each_keep_the_other_half(server, sandbox):
    bodies = [{"cpuCount": 1}, *({"memoryMB": 64 * n} for n in range(2, 20))]
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda body: resize(server, sandbox, **body), bodies))
    assert {reply.status_code for reply in replies} == {204}
    assert_size(server, sandbox, 1, sandbox.get_info().memory_mb)


def test_the_hosts_budget_follows_resizes_and_kills(start_server):
    server = start_server(memory_overcommit=1024.5 / HOST_MB, default_memory_mb=256)
    first, second = (Sandbox.create(**server.options) for _ in range(2))
    reply = resize(server, first, memoryMB=769)
    assert reply.status_code == 429
    assert "512 of 1024 MiB" in reply.json()["message"]
    assert resize(server, first, memoryMB=768).status_code == 204
    assert resize(server, second, cpuCount=1).status_code == 204
    assert server.api.post("/v2/sandboxes", json={"templateID": "base"}).status_code == 429
    assert resize(server, first, memoryMB=512).status_code == 204
    third = Sandbox.create(**server.options)

    def act(step):
        sandbox = (first, second)[step % 2]
        if step in (20, 31):
            return server.api.delete(f"/sandboxes/{sandbox.sandbox_id}")
        return resize(server, sandbox, memoryMB=random.randrange(64, 700))

    with ThreadPoolExecutor(8) as threads:
        assert {reply.status_code for reply in threads.map(act, range(50))} <= {204, 404, 429}
    assert resize(server, third, memoryMB=1024).status_code == 204
    reply = server.api.post("/v2/sandboxes", json={"templateID": "base"})
    assert "1024 of 1024 MiB" in reply.json()["message"]
