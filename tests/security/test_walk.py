"""Every route, called on one team's things by all who have no right to them, and then by it."""

from dataclasses import asdict, replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from sandlot.server.api import envd, volume_content
from tests.harness import REPO, eventually
from tests.integration import raw
from tests.operation.support import V1, ok
from tests.security import estate, routes
from tests.templates import building


@pytest.fixture(scope="module")
def server(seed, tmp_path_factory):
    with estate.cut_off_server(tmp_path_factory.mktemp("walk")) as server:
        yield server


def settled(server):
    team = estate.new_team(server)
    try:
        yield team, estate.settle(team)
    finally:
        with server.client({"X-API-Key": server.key, "Sandlot-Team": team.name}) as api:
            estate.kill_all(SimpleNamespace(api=api))


owner = pytest.fixture(settled, scope="module", name="owner")
stranger = pytest.fixture(settled, scope="module", name="stranger")
spender = pytest.fixture(settled, name="spender")


def send(client, call, headers=None):
    """The status, and the text: of a stream of messages, the first."""
    options = call.options | {"headers": call.options.get("headers", {}) | (headers or {})}
    with client.stream(call.method, call.path, **options) as reply:
        if reply.headers.get("content-type") == raw.STREAM["Content-Type"]:
            first = next(raw.messages(reply.iter_bytes()))
            return 400 if "error" in first else reply.status_code, str(first)
        if reply.status_code == 101 or reply.headers.get("content-type") == "application/x-tar":
            return reply.status_code, ""
        return reply.status_code, reply.read().decode()


def learned(text, it, asked=""):
    return [name for name, value in asdict(it).items() if value in text and value not in asked]


def belongings(team, it):
    """All that the owner can see, but for what changes by itself."""
    paths = ["/v2/sandboxes", "/templates", "/snapshots", "/secrets", "/volumes"]
    paths += [f"{V1}/{name}" for name in ("teams", "events", "history", "webhooks")]
    paths += [f"/templates/{it.template}/{name}" for name in ("builds", "tags")]
    paths += [f"{V1}/sandboxes/{it.sandbox}/{name}" for name in ("transcript", "changes")]
    paths += [f"/sandboxes/{it.sandbox}", f"/volumecontent/{it.volume}/dir?path=/"]
    guest = team.envd(it.sandbox)
    return {path: ok(team.api.get(path)) for path in paths} | {
        "upload": ok(team.api.get(f"/templates/{it.template}/files/{it.upload}"))["present"],
        "file": guest.get("/tmp/file").text,
        "commands": ok(guest.call("List")),
        "contexts": ok(guest.http.get("/contexts", headers=estate.INTERPRETER)),
    }


@pytest.fixture
def it(owner):
    """The owner's estate, which the test must leave as it was."""
    before = belongings(*owner)
    yield owner[1]
    assert belongings(*owner) == before


def tokens_of(it):
    return [
        {name: value}
        for token in (it.access_token, it.traffic_token, it.volume_token)
        for name, value in (
            ("X-Access-Token", token),
            ("E2B-Traffic-Access-Token", token),
            ("Authorization", f"Bearer {token}"),
            ("X-API-Key", token),
        )
    ]


def test_the_walk_has_every_route(server, it):
    calls = [*routes.control(it, it), *routes.of_volume(it.volume)]
    calls += [each for of_port in routes.of_sandbox(it).values() for each in of_port]
    paths = ok(server.api.get(f"{V1}/openapi.json"))["paths"]
    wanted = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    wanted |= {f"POST {path}" for path in envd.RPC_PATHS}
    for resource, methods in volume_content._METHODS.items():
        wanted |= {f"{method} /volumecontent/{{volume}}/{resource}" for method in methods}
    assert wanted - {each.route for each in calls} == set()
    content = yaml.safe_load((REPO / "spec/content.openapi.yaml").read_text())
    assert {name for each in calls for name in each.schemas} == {*content["components"]["schemas"]}


def test_no_control_route_opens_to_nobody_or_to_a_token(server, it):
    with server.client() as client:
        for headers in ({}, {"Sandlot-Team": it.team}, *tokens_of(it)):
            for call in routes.control(it, it):
                status, text = send(client, call, headers)
                assert (status, learned(text, it)) == (401, []), (call, headers)


def test_to_another_team_nothing_of_a_teams_exists(it, stranger):
    team, mine = stranger

    def calls(of):
        found = routes.control(of, mine)
        for sandbox in (of.paused, of.ended):
            again = routes.control(replace(of, sandbox=sandbox), mine)
            found += [each for each in again if sandbox in repr(each)]
        # Before it makes a volume of that name for itself.
        return [*routes.of_volume(of.volume), *routes.of_volume(of.volume_name), *found]

    ghost, taken = it.ghost(), ""
    for call, for_ghost in zip(calls(it), calls(ghost), strict=True):
        status, text = send(team.api, call)
        assert status == call.stranger, (call, text)
        if status < 400:
            taken += repr(call) if status == 201 else ""  # a name that is now its own too
            assert learned(text, it, taken) == [], (call, text)
            continue
        for name, value in asdict(it).items():
            text = text.replace(value, getattr(ghost, name))
        assert (status, text) == send(team.api, for_ghost), call


def test_a_teams_key_cannot_act_for_another(it, stranger):
    for call in (*routes.control(it, it), *routes.of_volume(it.volume)):
        assert send(stranger[0].api, call, {"Sandlot-Team": it.team})[0] == 403, call


def passed(team, route):
    return {"X-API-Key": ok(team.api.post(route))["token"]}


def test_a_dashboard_session_opens_no_more_than_its_key_and_a_ticket_only_a_session(
    server, it, owner, stranger
):
    session, ticket = passed(stranger[0], routes.SESSIONS), passed(owner[0], routes.TICKETS)
    with server.client() as client:
        for call in (*routes.control(it, stranger[1]), *routes.of_volume(it.volume)):
            if routes.SESSIONS not in call.path:
                assert send(client, call, ticket)[0] == 401, call
                assert send(client, call, session | {"Sandlot-Team": it.team})[0] == 403, call
                # By id, since the stranger has by now taken some of the names for itself.
                if call.stranger >= 400 and not {"secret_name", "volume_name"} & {
                    *learned(call.path, it)
                }:
                    assert send(client, call, session)[0] == call.stranger, call
        assert ok(client.post(routes.SESSIONS, headers=ticket))["team"] == it.team


def test_a_volume_opens_to_no_other_token(server, it, stranger):
    forged = stranger[1].volume_token.replace(stranger[1].volume, it.volume)
    others = [{}, {"Authorization": f"Bearer {forged}"}, *tokens_of(stranger[1])]
    with server.client() as client:
        for call in (*routes.of_volume(it.volume), *routes.of_volume(it.volume_name)):
            for headers in others:
                status, text = send(client, call, headers)
                assert (status, learned(text, it)) == (401, []), (call, headers)


@pytest.mark.parametrize("by_host", [False, True])
def test_a_sandbox_neither_opens_nor_wakes_to_anothers_key_or_token(server, it, stranger, by_host):
    team, theirs = stranger
    with server.client() as client:
        for sandbox in (it.sandbox, it.paused):
            forged = {"X-Access-Token": theirs.access_token.replace(theirs.sandbox, sandbox)}
            for port, calls in routes.of_sandbox(it).items():
                address = {"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": str(port)}
                address = {"Host": f"{port}-{sandbox}.localhost"} if by_host else address
                for headers in ({}, {"X-API-Key": team.key}, forged, *tokens_of(theirs)):
                    for call in calls:
                        status, text = send(client, call, address | headers)
                        wanted = 403 if port == 8000 else 401
                        assert (status, learned(text, it, sandbox)) == (wanted, []), (call, text)


def test_another_teams_volume_cannot_be_mounted(owner, stranger):
    def mount(team, name):
        return team.try_create(volumeMounts=[{"name": name, "path": "/data"}])

    team, it = owner
    ghost = it.ghost().volume
    refusal, for_ghost = mount(stranger[0], it.volume), mount(stranger[0], ghost)
    assert (refusal.status_code, refusal.text.replace(it.volume, ghost)) == (404, for_ghost.text)
    sandbox = ok(mount(team, it.volume))["sandboxID"]
    assert team.envd(sandbox).get("/data/file").text == it.mark
    ok(team.api.delete(f"/sandboxes/{sandbox}"))


def made_by(team, template):
    sandbox = ok(team.try_create(templateID=template))["sandboxID"]
    text = team.envd(sandbox).get("/made").raise_for_status().text
    ok(team.api.delete(f"/sandboxes/{sandbox}"))
    return text


def test_a_build_takes_nothing_from_another_teams_cache_uploads_or_templates(server, owner):
    (team, it), other = owner, estate.new_team(server)
    cached, afresh = (building.build(each, estate.RANDOM_STEP) for each in (team, other))
    assert made_by(team, cached.name) == made_by(team, it.template) != made_by(other, afresh.name)

    asked = ok(other.api.get(f"/templates/{afresh.name}/files/{it.upload}"))
    assert not asked["present"]
    link = urlsplit(asked["url"].replace(other.name, it.team))
    assert server.client().put(f"{link.path}?{link.query}", content=b"").status_code == 401

    def bodies(of):
        copying = {"text": "FROM e2bdev/base\nCOPY file /", "filesHash": of.upload}
        return [
            {"fromTemplate": of.template},
            {"fromTemplate": f"{of.team}/{of.template_name}"},
            {"fromTemplate": "base", "steps": [estate.copy_step(of.upload)]},
            {"fromDockerfile": copying},
        ]

    def start(by, body):
        build = building.request(by)
        ok(by.api.post(f"/v2{build.path}", json=body))
        return build

    for body, for_ghost in zip(bodies(it), bodies(ghost := it.ghost()), strict=True):
        why = start(other, body).failure()
        for name, value in asdict(it).items():
            why = why.replace(value, getattr(ghost, name))
        assert why == start(other, for_ghost).failure()
    # A hash is the client's word, so what a stranger sends under one must not reach the owner.
    ok(other.api.put(asked["url"], content=building.tar(building.member("file", b"planted"))))
    built = [start(team, body | {"force": True}).succeed() for body in bodies(it)]
    sandbox = ok(team.try_create(templateID=built[2].name))["sandboxID"]
    assert team.envd(sandbox).get("/copied").text == it.mark


def test_each_request_of_the_walk_succeeds_for_the_owner(server, spender):
    team, it = spender
    tokens = {"X-Access-Token": it.access_token, "E2B-Traffic-Access-Token": it.traffic_token}
    with server.client(tokens | {"E2b-Sandbox-Id": it.sandbox}) as client:
        eventually(lambda: client.get("/file", headers={"E2b-Sandbox-Port": "8000"}).is_success)
        for port, calls in routes.of_sandbox(it).items():
            for call in calls:
                status, text = send(client, call, {"E2b-Sandbox-Port": str(port)})
                assert status < 300, (call, text)
    with server.client({"Authorization": f"Bearer {it.volume_token}"}) as client:
        for call in routes.of_volume(it.volume):
            assert send(client, call)[0] < 300, call
    for call in routes.control(it, it):
        if call.path == f"/templates/{it.snapshot}" and call.method == "DELETE":
            estate.kill_all(team)  # what is in use cannot be deleted
        if call.path.endswith("/export"):  # one on top of base would take a minute to compress
            bare = building.dockerfile(team, "FROM scratch\nCOPY a /", building.member("a"))
            call.path = call.path.replace(it.template, building.build(team, **bare).template_id)
        status, text = send(server.api if call.admin else team.api, call)
        is_a_clusters = call.path.endswith("/evacuate")  # tests/cluster has it succeed
        assert status == 404 if is_a_clusters else status < 300, (call, text)
