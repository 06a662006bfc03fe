import asyncio
import json
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import e2b
import pytest

import sandlot
from tests.harness import eventually
from tests.integration.either import (
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
)


@pytest.fixture(params=[e2b, sandlot], ids=["e2b", "sandlot"])
def sdk(request):
    return request.param


@pytest.fixture
def create(sdk, server):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(sdk.Sandbox.create(**options))


@pytest.fixture
def mark():
    """Metadata that tells this test's sandboxes from any other."""
    return {"test": uuid.uuid4().hex}


def listed(sdk, limit=None, order=None, **query):
    pages = sdk.Sandbox.list(query=sdk.SandboxQuery(**query), limit=limit, order=order)
    found = []
    while pages.has_next:
        found.append([info.sandbox_id for info in pages.next_items()])
    return found


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def test_create_applies_variables_metadata_and_size(sdk, create):
    metadata = {"owner": "Zoë & co", "empty": ""}
    sandbox = create(
        envs={"GREETING": "a 'b' $c\nd"}, metadata=metadata, cpu_count=1, memory_mb=192
    )

    info = sandbox.get_info()
    assert (info.template_id, info.state, info.metadata) == (
        "base",
        sdk.SandboxState.RUNNING,
        metadata,
    )
    assert (info.cpu_count, info.memory_mb) == (1, 192)
    assert info.end_at - info.started_at == timedelta(seconds=300)
    assert sandbox.commands.run('printf %s "$GREETING"').stdout == "a 'b' $c\nd"
    assert sandbox.commands.run("echo $E2B_SANDBOX_ID").stdout.strip() == sandbox.sandbox_id


async def test_the_async_client_runs_a_whole_life(sdk, server, mark):
    async with await sdk.AsyncSandbox.create(metadata=mark, timeout=30) as sandbox:
        again = await sdk.AsyncSandbox.connect(sandbox.sandbox_id, timeout=60)
        await again.set_timeout(90)
        assert (await again.commands.run("echo hi")).stdout == "hi\n"
        (info,) = await sdk.AsyncSandbox.list(query=sdk.SandboxQuery(metadata=mark)).next_items()
        assert 80 < (info.end_at - datetime.now(UTC)).total_seconds() <= 90
        assert (await sandbox.get_metrics())[0].mem_total == 1024 << 20
    assert not await sandbox.is_running()


def test_the_older_routes_create_connect_refresh_and_list(server, mark):
    created = server.api.post("/sandboxes", json={"templateID": "base", "metadata": mark})
    assert created.status_code == 201
    sandbox_id = created.json()["sandboxID"]
    route = f"/sandboxes/{sandbox_id}"

    def lifetime():
        info = server.api.get(route).json()
        span = datetime.fromisoformat(info["endAt"]) - datetime.fromisoformat(info["startedAt"])
        return span.total_seconds()

    assert lifetime() == 15
    connected = server.api.post(f"{route}/connect", json={"timeout": 100})
    assert (connected.status_code, connected.json()) == (200, created.json())
    assert 100 <= lifetime() < 115
    assert server.api.post(f"{route}/refreshes", json={"duration": 200}).status_code == 204
    assert 200 <= lifetime() < 215
    found = server.api.get("/sandboxes", params={"metadata": f"test={mark['test']}"}).json()
    assert [each["sandboxID"] for each in found] == [sandbox_id]
    assert server.api.delete(route).status_code == 204


def test_connect_extends_the_timeout_but_never_shortens_it(sdk, create):
    sandbox = create(timeout=100)
    sdk.Sandbox.connect(sandbox.sandbox_id, timeout=10)
    assert 85 < seconds_left(sandbox) <= 100
    sdk.Sandbox.connect(sandbox.sandbox_id, timeout=500)
    assert 485 < seconds_left(sandbox) <= 500


def test_a_sandbox_ends_at_its_timeout_and_says_so(server, create):
    lengthened, sandbox = create(timeout=2), create()
    lengthened.set_timeout(60)
    command = sandbox.commands.run("sleep 100", background=True)
    sandbox.set_timeout(2)

    with pytest.raises(SandboxNotRunningException, match="it reached its timeout"):
        command.wait()
    eventually(lambda: sandbox.sandbox_id not in server.machines())
    assert lengthened.is_running()
    assert "reached its timeout" in server.api.get(f"/sandboxes/{sandbox.sandbox_id}").text


def test_a_killed_sandbox_is_gone_for_every_call(server, sandbox):
    assert sandbox.kill()
    assert sandbox.sandbox_id not in server.machines()
    assert not sandbox.kill()
    assert not sandbox.is_running()
    for call in (sandbox.get_info, sandbox.connect, sandbox.get_metrics):
        with pytest.raises(SandboxNotFoundException):
            call()
    with pytest.raises(SandboxNotFoundException):
        sandbox.set_timeout(10)
    with pytest.raises(SandboxNotRunningException):
        sandbox.files.exists("/etc")


def test_kill_deletes_a_sandboxes_variables_and_files(sdk, start_server):
    server, secret = start_server(), uuid.uuid4().hex
    sandbox = sdk.Sandbox.create(envs={"KEY": secret}, **server.options)
    sandbox.commands.run(f"echo {secret} > file; sync")

    def holders():
        files = [p for p in server.data_dir.rglob("*") if p.is_file() and not p.is_symlink()]
        small = [path for path in files if path.stat().st_size < 1 << 26]
        return [path for path in small if secret.encode() in path.read_bytes()]

    assert holders()
    sandbox.kill()
    assert not server.machines()
    eventually(lambda: not holders())
    assert secret not in server.log.read_text()


async def test_racing_kills_all_succeed_or_find_it_gone(sdk, server):
    sandbox = await sdk.AsyncSandbox.create()
    assert any(await asyncio.gather(*(sandbox.kill() for _ in range(10))))
    assert sandbox.sandbox_id not in server.machines()


async def test_an_idempotency_key_makes_one_sandbox_however_often_it_is_sent(sdk, server, mark):
    options = {"idempotency_key": mark["test"], "metadata": mark}
    sandboxes = await asyncio.gather(*(sdk.AsyncSandbox.create(**options) for _ in range(8)))
    assert listed(sdk, metadata=mark) == [list({each.sandbox_id for each in sandboxes})]

    with pytest.raises(SandboxException, match="different request"):
        await sdk.AsyncSandbox.create(**options, envs={"A": "b"})
    await sandboxes[0].kill()
    async with await sdk.AsyncSandbox.create(**options) as successor:
        assert successor.sandbox_id != sandboxes[0].sandbox_id


def test_a_refused_create_does_not_use_up_its_idempotency_key(create, mark):
    with pytest.raises(SandboxException, match="does not exist"):
        create(template="nothing", idempotency_key=mark["test"])
    assert create(idempotency_key=mark["test"]).is_running()


def test_list_filters_orders_and_pages(sdk, create, mark):
    awkward = {"a b": "c&d=e+f%20/é", '"quoted".key': "'"}
    first, second, third = (create(metadata=mark | extra) for extra in ({}, awkward, {"a b": "c"}))
    one, two, three = first.sandbox_id, second.sandbox_id, third.sandbox_id

    assert listed(sdk, metadata=mark) == [[three, two, one]]
    assert listed(sdk, metadata=mark, limit=2) == [[three, two], [one]]
    assert listed(sdk, metadata=mark, limit=1, order="asc") == [[one], [two], [three]]
    assert listed(sdk, metadata=mark | awkward) == [[two]]
    assert listed(sdk, metadata=mark, started_after=second.get_info().started_at) == [[three, two]]
    assert listed(sdk, metadata=mark, template="base", state=[sdk.SandboxState.RUNNING]) == [
        [three, two, one]
    ]
    assert listed(sdk, metadata=mark, template="other") == [[]]
    assert listed(sdk, metadata=mark, state=[sdk.SandboxState.PAUSED]) == [[]]


def test_paging_skips_nothing_when_a_listed_sandbox_is_killed(sdk, create, mark):
    oldest, newest = create(metadata=mark), create(metadata=mark)
    pages = sdk.Sandbox.list(query=sdk.SandboxQuery(metadata=mark), limit=1)
    assert pages.next_items()[0].sandbox_id == newest.sandbox_id
    newest.kill()
    assert pages.next_items()[0].sandbox_id == oldest.sandbox_id


def test_metrics_follow_what_the_sandbox_uses(server, create):
    sandbox = create(cpu_count=1, memory_mb=512)
    sandbox.commands.run("head -c 50M /dev/zero > file")
    sandbox.commands.run("python -c 'x = b\"x\" * (100 << 20)\nwhile True: pass'", background=True)

    def busy():
        return [m for m in sandbox.get_metrics() if m.mem_used > 100 << 20 and m.cpu_used_pct > 10]

    metric = eventually(busy, 30)[0]
    assert (metric.cpu_count, metric.mem_total) == (1, 512 << 20)
    assert metric.mem_used < 200 << 20
    assert 50 << 20 <= metric.disk_used < 60 << 20
    assert 9 << 30 < metric.disk_total <= 10 << 30
    assert int(sandbox.commands.run("free -m | awk '/Mem/ {print $3}'").stdout) >= 100

    past = datetime.now(UTC) - timedelta(hours=1)
    assert sandbox.get_metrics(start=past, end=past + timedelta(minutes=1)) == []
    latest = server.api.get(f"/sandboxes/metrics?sandbox_ids={sandbox.sandbox_id},gone").json()
    assert list(latest["sandboxes"]) == [sandbox.sandbox_id]
    assert server.envd(sandbox.sandbox_id).get("/metrics").json()["mem_total"] == 512 << 20


def test_logs_tell_what_ran_but_not_its_arguments(server, sandbox):
    route = f"/sandboxes/{sandbox.sandbox_id}/logs"
    command = sandbox.commands.run("true hunter2", background=True)
    command.wait()

    old = server.api.get(route).json()
    messages = [json.loads(each["line"])["message"] for each in old["logs"]]
    assert messages == [each["message"] for each in old["logEntries"]]
    assert messages[0].startswith("created from base")
    assert messages[1:] == [
        f"process {command.pid} started: /bin/bash",
        f"process {command.pid} ended: exit status 0",
    ]

    def search(**params):
        return [
            each["message"] for each in server.api.get(f"/v2{route}", params=params).json()["logs"]
        ]

    soon = int(time.time() * 1000) + 1000
    assert search(direction="backward", limit=2) == messages[:0:-1]
    assert search(search="started") == messages[1:2]
    assert search(level="warn") == search(cursor=soon) == []
    assert server.api.get(route, params={"start": soon}).json()["logs"] == []


def test_the_pool_hands_each_machine_out_once_refills_and_goes_with_the_server(sdk, start_server):
    server = start_server(pool_size=2)
    pooled = eventually(lambda: len(server.machines()) == 2 and server.machines())
    eventually(lambda: len(list(server.data_dir.glob("sandboxes/*/pid"))) == 2)
    assert server.running() == []

    sandbox = sdk.Sandbox.create(cpu_count=1, memory_mb=128, **server.options)
    assert sandbox.sandbox_id in pooled
    assert sandbox.commands.run("nproc; free -m | awk '/Mem/ {print $2}'").stdout == "1\n128\n"
    eventually(lambda: len(server.machines()) == 3)
    assert server.stop() == 0
    assert server.machines() == {sandbox.sandbox_id}
