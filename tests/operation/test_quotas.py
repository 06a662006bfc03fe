"""A team's limits hold on every way to take more."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from tests.harness import eventually
from tests.operation.support import V1, ok, refused, team_on

FULL = "maximum number of concurrent sandboxes"
SMALL = {"cpuCount": 1, "memoryMB": 128}


def test_creates_that_race_stop_at_the_limit(new_team):
    team, other = new_team(sandboxes=3), new_team(sandboxes=1)
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: team.try_create(**SMALL), range(8)))
    assert sorted(each.status_code for each in replies) == [201] * 3 + [429] * 5
    refusal = team.try_create()
    refused(refusal, 429, "it has 3 of its 3 running sandboxes")
    assert refusal.json()["error_code"] == "team_limit"
    ok(other.try_create())
    made = next(each for each in replies if each.is_success).json()["sandboxID"]
    ok(team.api.delete(f"/sandboxes/{made}"))
    ok(team.try_create())


def test_a_failed_create_takes_nothing(new_team):
    team = new_team(sandboxes=1)
    assert team.try_create(volumeMounts=[{"name": "none", "path": "/v"}]).status_code == 404
    assert team.usage() == {"sandboxes": 0, "cpuCount": 0, "memoryMB": 0, "diskMB": 0}


def test_a_pause_makes_room_and_each_way_back_needs_it(new_team):
    team = new_team(sandboxes=1)
    first = team.create(autoPause=True, autoResume={"enabled": True})
    path = f"/sandboxes/{first.sandbox_id}"
    snapshot = ok(team.api.post(f"{path}/snapshots", json={"memory": False}))["snapshotID"]
    forks = ok(team.api.post(f"{path}/fork", json={"memory": False}))
    assert FULL in forks[0]["error"]["message"]
    first.pause()
    second = team.create()
    refused(team.api.post(f"/v2{path}/connect"), 429, FULL)
    refused(team.api.post(f"{V1}{path}/rollback", json={"snapshotID": snapshot}), 429, FULL)
    token = ok(team.api.get(path))["envdAccessToken"]
    with team.server.client({"X-Access-Token": token}) as envd:
        refused(envd.get("/files", params={"path": "/etc/hostname"}), 429, FULL)
        assert ok(team.api.get(path))["state"] == "paused"
        second.kill()
        assert envd.get("/files", params={"path": "/etc/hostname"}).status_code == 200


def test_cpus_and_memory_count_at_create_and_resize(new_team):
    team = new_team(cpuCount=2, memoryMB=512)
    refused(team.try_create(cpuCount=1, memoryMB=513), 400, "limit is 512 MiB of memory")
    path = f"{V1}/sandboxes/{team.create(**SMALL).sandbox_id}/resize"
    team.create(**SMALL)
    refused(team.try_create(**SMALL), 429, "2 of its 2 CPUs")
    refused(team.api.post(path, json={"cpuCount": 2}), 429, "2 of its 2 CPUs")
    refused(team.api.post(path, json={"memoryMB": 385}), 429, "256 of its 512 MiB of memory")
    ok(team.api.post(path, json={"memoryMB": 384}))
    team.limit(memoryMB=64)
    ok(team.api.post(path, json={"memoryMB": 256}))  # over the limit, but on the way down
    assert team.usage()["memoryMB"] == 384


def test_disk_counts_sandboxes_volumes_and_snapshots(new_team):
    team = new_team()
    sandbox = team.create()
    disk = team.usage()["diskMB"]
    assert disk == ok(team.api.get(f"/sandboxes/{sandbox.sandbox_id}"))["diskSizeMB"]
    team.limit(diskMB=disk + 64)
    sandbox.files.write("big", b"x" * (40 << 20))

    def volume(name, size):
        body = {"name": name, "sizeMB": size}
        return team.api.post("/volumes", json=body, headers={"Idempotency-Key": name})

    refused(volume("a", 65), 429, "limit of disk")
    assert ok(volume("b", 64)) == ok(volume("b", 64))
    snapshots = f"/sandboxes/{sandbox.sandbox_id}/snapshots"
    refused(team.api.post(snapshots, json={"memory": False}), 429, "limit of disk")
    refused(team.api.post("/v3/templates", json={"name": "built"}), 429, "limit of disk")
    ok(team.api.delete("/volumes/b"))
    ok(team.api.post(snapshots, json={"memory": False}))
    assert 40 <= team.usage()["diskMB"] - disk <= 64
    sandbox.pause()
    refused(team.try_create(), 429, "limit of disk")


def test_memory_that_cannot_be_hibernated_still_counts(start_server):
    server = start_server(hibernate_after=0, criu="/nonexistent")
    with team_on(server, "frozen") as team:
        team.create(**SMALL).pause()
        eventually(lambda: team.usage()["memoryMB"] == 128)
        assert team.usage()["sandboxes"] == 0


def test_no_timeout_takes_a_run_past_the_lifetime(new_team):
    team = new_team(lifetimeSeconds=600)
    refused(team.try_create(timeout=601), 400, "at most 600 seconds")
    sandbox = team.create(timeout=60)
    path = f"/sandboxes/{sandbox.sandbox_id}"

    def seconds():
        found = ok(team.api.get(path))
        ends = (datetime.fromisoformat(found[name]) for name in ("endAt", "startedAt"))
        return (next(ends) - next(ends)).total_seconds()

    refused(team.api.post(f"{path}/timeout", json={"timeout": 601}), 400, "at most 600")
    refused(team.api.post(f"{path}/fork", json={"timeout": 601}), 400, "at most 600")
    ok(team.api.post(f"{path}/timeout", json={"timeout": 600}))
    assert seconds() == 600
    ok(team.api.post(f"/v2{path}/connect", json={"timeout": 3600}))
    assert seconds() == 600
    sandbox.pause()
    ok(team.api.post(f"/v2{path}/connect", json={"timeout": 3600}))
    assert 600 < seconds() < 700


def test_a_build_that_was_asked_for_under_the_limit_does_not_start_above_it(team):
    build = ok(team.api.post("/v3/templates", json={"name": "later"}))
    path = f"/v2/templates/later/builds/{build['buildID']}"
    ok(team.api.post("/volumes", json={"name": "v", "sizeMB": 16}))
    team.limit(diskMB=16)
    refused(team.api.post(path, json={"fromTemplate": "base"}), 429, "limit of disk")
    team.limit(diskMB=17)
    ok(team.api.post(path, json={"fromTemplate": "base"}))
    team.limit(diskMB=16)
    ok(team.api.post(path, json={"fromTemplate": "base"}))  # a retry
    eventually(lambda: team.events(type="build.succeeded"), 60)
