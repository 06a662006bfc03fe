"""What is made or removed on one node is so on the other, and limits count both."""

from collections import Counter
from functools import partial

import pytest

from tests.cluster.support import at_once, receiver, through
from tests.harness import eventually
from tests.operation.support import V1, ok, refused, team_on
from tests.security.routes import SESSIONS, TICKETS
from tests.templates import building

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture
def both(b, team):
    return team, through(b, team)


@pytest.fixture(params=["a first", "b first"])
def pair(request, both):
    return both if request.param == "a first" else both[::-1]


def on(team, node, **body):
    """Creates a sandbox of that team on that node."""
    headers = {"Sandlot-Team": team.name, "Sandlot-Node": node}
    body = {"templateID": "base"} | body
    made = ok(team.server.api.post("/v2/sandboxes", json=body, headers=headers))
    assert made["clientID"] == node
    return made["sandboxID"]


def read(team, sandbox_id, path):
    return team.envd(sandbox_id).get(path).raise_for_status().text


def test_a_team_and_its_key_come_and_go_at_once(a, b):
    with team_on(a, "brief") as team:
        far = through(b, team)
        assert ok(far.api.get(f"{V1}/identity"))["team"]["name"] == "brief"
        ok(a.api.delete(f"{V1}/keys/{team.key_id}"))
        assert far.api.get("/v2/sandboxes").status_code == 401
    assert b.api.get(f"{V1}/teams/brief").status_code == 404


def test_a_dashboard_session_comes_and_goes_at_once(pair):
    one, other = pair
    ticket = {"X-API-Key": ok(one.api.post(TICKETS))["token"]}
    session = {"X-API-Key": ok(other.api.post(SESSIONS, headers=ticket))["token"]}
    refused(one.api.post(SESSIONS, headers=ticket), 401, "has been used")
    for each in pair:
        ok(each.api.get("/v2/sandboxes", headers=session))
    ok(one.api.delete(f"{SESSIONS}/current", headers=session))
    refused(other.api.get("/v2/sandboxes", headers=session), 401, "has ended")


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/secrets", {"name": "it", "value": "v"}, "secretID"),
        ("/volumes", {"name": "it", "sizeMB": 16}, "volumeID"),
        (f"{V1}/webhooks", {"url": "http://127.0.0.1:9/", "types": ["history"]}, "webhookID"),
    ],
    ids=["secret", "volume", "webhook"],
)
def test_a_thing_is_made_once_and_goes_at_once(pair, path, body, field):
    one, other = pair
    post = {"json": body, "headers": {"Idempotency-Key": "same"}}
    made = at_once(*(partial(each.api.post, path, **post) for each in pair * 2))
    (made_id,) = {ok(each)[field] for each in made}
    assert [each[field] for each in ok(other.api.get(path))] == [made_id]
    ok(other.api.delete(f"{path}/{made_id}"))
    assert ok(one.api.get(path)) == []


def test_a_volume_passes_between_nodes_once_it_is_idle(both):
    one, other = both
    ok(one.api.post("/volumes", json={"name": "v", "sizeMB": 16}))
    ok(other.api.put("/volumecontent/v/file?path=/f", content="first"))
    mounts = {"volumeMounts": [{"name": "v", "path": "/v"}]}
    sandbox = on(one, "a", **mounts)
    assert read(other, sandbox, "/v/f") == "first"
    assert ok(other.try_create(**mounts))["clientID"] == "a"
    ok(other.envd(sandbox).put("/v/g", "second"))
    assert other.api.get("/volumecontent/v/file?path=/g").text == "second"
    assert other.api.delete("/volumes/v").status_code == 409
    for each in ok(one.api.get("/v2/sandboxes")):
        ok(one.api.delete(f"/sandboxes/{each['sandboxID']}"))
    assert read(one, on(one, "b", **mounts), "/v/g") == "second"


def test_a_snapshot_starts_on_the_other_node_and_goes_at_once(both):
    one, other = both
    source = on(one, "a")
    ok(one.envd(source).put("/dev/shm/mark", "in memory"))
    snapshot = ok(other.api.post(f"/sandboxes/{source}/snapshots", json={}))["snapshotID"]
    copy = on(other, "b", templateID=snapshot)
    ok(one.envd(copy).put("/dev/shm/mark", "changed"))
    ok(one.api.post(f"{V1}/sandboxes/{copy}/rollback", json={"snapshotID": snapshot}))
    assert read(one, copy, "/dev/shm/mark") == "in memory"
    ok(one.api.delete(f"/templates/{snapshot}"))
    assert other.try_create(templateID=snapshot).status_code == 404


def test_a_snapshots_name_is_taken_over_on_both_nodes(both):
    sources = {node: on(both[0], node) for node in "ab"}
    for node, source in sources.items():
        ok(both[0].envd(source).put("/tmp/mark", node))
        named = {"name": "latest", "memory": False}
        ok(both[0].api.post(f"/sandboxes/{source}/snapshots", json=named))
    assert [len(ok(each.api.get("/snapshots"))) for each in both] == [1, 1]
    assert read(both[0], on(both[0], "a", templateID="latest"), "/tmp/mark") == "b"


def test_a_size_that_no_node_could_have_is_refused_as_such_by_a_draining_node(cluster, team):
    with cluster.cordoned("a"):
        refused(team.try_create(memoryMB=1 << 30), 400, "memoryMB must be from")


def test_a_template_is_built_across_nodes_and_placed_where_it_is(cluster, both):
    one, other = both
    digest = building.upload(one, building.tar(building.member("file", b"uploaded")))
    build = building.start(other, building.step("COPY", "file", "/copied", filesHash=digest))
    build.server = one
    build.succeed()
    (home,) = eventually(
        lambda: [name for name, x in cluster.reports().items() if build.id[:8] in x["builds"]]
    )
    cluster.settle()

    def placed(team):
        made = ok(team.try_create(templateID=build.name))
        assert read(team, made["sandboxID"], "/copied") == "uploaded"
        ok(team.api.delete(f"/sandboxes/{made['sandboxID']}"))
        return made["clientID"]

    assert {placed(each) for each in both * 2} == {home}
    assert read(one, on(one, "ab".replace(home, ""), templateID=build.name), "/copied")
    for each in ok(one.api.get("/v2/sandboxes")):
        ok(one.api.delete(f"/sandboxes/{each['sandboxID']}"))
    path = f"/v2/templates/{build.name}"
    eventually(lambda: [ok(each.api.get(path))["spawnCount"] for each in both] == [5, 5], 30)
    ok(one.api.delete(f"/templates/{build.template_id}"))
    assert other.try_create(templateID=build.name).status_code == 404


def test_a_build_is_followed_and_cancelled_from_the_other_node(pair):
    one, other = pair
    build = building.start(one, "echo begun; sleep 999")
    build.server = other
    ok(build.follow(until="begun").cancel())
    build.server = one
    assert "cancel" in build.failure()


def test_deleting_a_template_stops_its_build_on_any_node(a, b, pair):
    build = building.start(pair[0], "echo begun; sleep 999").follow(until="begun")
    ok(pair[1].api.delete(f"/templates/{build.template_id}"))
    eventually(lambda: not (a.machines() or b.machines()))


def test_events_reach_a_waiting_reader_and_a_webhook_once(both):
    one, other = both
    with receiver() as (url, posted):
        ok(other.api.post(f"{V1}/webhooks", json={"url": url, "types": ["sandbox"]}))
        cursor = one.events()[-1]["id"]
        (first,), far = at_once(lambda: one.events(after=cursor, wait=30), lambda: on(other, "b"))
        assert (first["type"], first["subjectID"]) == ("sandbox.created", far)
        for each in (on(other, "a"), far):
            ok(one.api.delete(f"/sandboxes/{each}"))
        eventually(lambda: len(posted) >= 4)
        assert posted == other.events(after=cursor)


def test_a_teams_count_of_sandboxes_holds_across_nodes(both):
    both[0].limit(sandboxes=3)
    made = at_once(*(each.try_create for each in both * 5))
    assert Counter(each.status_code for each in made) == {201: 3, 429: 7}
    assert [each.usage()["sandboxes"] for each in both] == [3, 3]


def test_a_teams_disk_holds_across_nodes(both):
    both[0].limit(diskMB=50)
    posts = (
        partial(each.api.post, "/volumes", json={"name": f"v{n}", "sizeMB": 16})
        for n, each in enumerate(both * 4)
    )
    assert Counter(each.status_code for each in at_once(*posts)) == {201: 3, 429: 5}


def test_a_teams_requests_are_counted_once_across_nodes(both):
    sandbox = on(both[0], "b")
    both[0].limit(requestsPerMinute=3)  # so that none comes back meanwhile
    gets = (partial(each.api.get, f"/sandboxes/{sandbox}") for each in both * 4)
    assert Counter(each.status_code for each in at_once(*gets)) == {200: 3, 429: 5}


@pytest.mark.parametrize("limit", [None, 1])
def test_an_idempotency_key_makes_one_sandbox_across_nodes(both, limit):
    both[0].limit(sandboxes=limit)

    def create(team, node, **body):
        headers = {"Idempotency-Key": "same", "Sandlot-Team": team.name, "Sandlot-Node": node}
        body = {"templateID": "base"} | body
        return team.server.api.post("/v2/sandboxes", json=body, headers=headers)

    made = at_once(*(partial(create, team, node) for team in both for node in "ab"))
    (sandbox,) = {ok(each)["sandboxID"] for each in made}
    assert [each["sandboxID"] for each in ok(both[0].api.get("/v2/sandboxes"))] == [sandbox]
    for node in "ab":
        assert "different request" in create(both[1], node, timeout=77).text


def test_only_an_administrator_names_a_node_and_it_must_exist(a, team):
    post = {"json": {"templateID": "base"}, "headers": {"Sandlot-Node": "z"}}
    refused(team.api.post("/v2/sandboxes", **post), 403, "choose a node")
    refused(a.api.post("/v2/sandboxes", **post), 400, "no node 'z'")
    refused(a.api.post(f"{V1}/nodes/z/evacuate"), 404, "no node 'z'")
    refused(team.api.post(f"{V1}/nodes/b/evacuate"), 403, "evacuate")


@pytest.mark.parametrize(
    "target",
    ["/sandboxes/metrics?sandbox_ids=%00", "/sandboxes/a%00", "/volumes/%00", "/secrets/%00"],
)
def test_a_nul_in_a_name_is_the_callers_fault(team, target):
    assert team.api.get(target).status_code in (400, 404)
