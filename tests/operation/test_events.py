"""The audit log, following it, and webhooks."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import kill
from signal import SIGKILL

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

import sandlot
from tests.harness import eventually
from tests.operation.support import V1, Team, local, ok, refused, team_on

FOR_DEFAULT = {"Sandlot-Team": "default"}


def types(events):
    return [each["type"] for each in events]


def test_a_sandboxs_life_is_logged_with_who_did_what(team):
    created = team.api.post(
        "/v2/sandboxes",
        json={"templateID": "base", "metadata": {"job": "7"}, "envVars": {"TOKEN": "hush"}},
        headers={"X-Request-Id": "mine-1"},
    )
    sandbox_id = ok(created)["sandboxID"]
    path = f"/sandboxes/{sandbox_id}"
    ok(team.api.post(f"{path}/timeout", json={"timeout": 99}))
    snapshot = ok(team.api.post(f"{path}/snapshots", json={"memory": False}))["snapshotID"]
    (fork,) = ok(team.api.post(f"{path}/fork", json={"memory": False}))
    ok(team.api.post(f"{V1}{path}/rollback", json={"snapshotID": snapshot}))
    ok(team.api.post(f"{path}/pause"))
    ok(team.api.post(f"/v2{path}/connect"))
    ok(killed := team.api.delete(path))

    events = team.events(subjectID=sandbox_id)
    steps = "created", "updated", "rolled_back", "paused", "resumed", "ended"
    assert types(events) == [f"sandbox.{each}" for each in steps]
    assert {(each["keyID"], each["teamID"]) for each in events} == {(team.key_id, team.name)}
    assert created.headers["x-request-id"] == events[0]["requestID"] == "mine-1"
    assert events[-1]["requestID"] == killed.headers["x-request-id"]
    assert (events[-1]["data"]["endKind"], events[-1]["data"]["metadata"]) == (
        "killed",
        {"job": "7"},
    )
    assert team.events(subjectID=fork["sandbox"]["sandboxID"])[0]["data"]["forkOf"] == sandbox_id
    assert "hush" not in json.dumps(team.events())


def test_an_end_that_nobody_asked_for_is_nobodys_doing(server, team):
    kill(server.agent_pid(team.create().sandbox_id), SIGKILL)
    ok(team.try_create(timeout=1))
    eventually(lambda: len(team.events(type="sandbox.ended")) == 2)
    ends = [(x["data"]["endKind"], x["keyID"]) for x in team.events(type="sandbox.ended")]
    assert sorted(ends) == [("died", None), ("timeout", None)]


def test_other_things_are_logged_without_their_secrets(team, new_team):
    other = new_team()
    ok(team.api.post("/secrets", json={"name": "s", "value": "hush"}))
    ok(team.api.post("/secrets/s", json={"value": "hush hush"}))
    ok(team.api.delete("/secrets/s"))
    ok(team.api.post("/volumes", json={"name": "v", "sizeMB": 16}))
    refused(team.api.post("/volumes", json={"name": "v"}), 400, "exists")
    ok(team.api.delete("/volumes/v"))
    build = ok(team.api.post("/v3/templates", json={"name": "built"}))
    path = f"/templates/{build['templateID']}"
    ok(team.api.post(f"/v2{path}/builds/{build['buildID']}", json={"fromTemplate": "base"}))
    eventually(lambda: team.events(type="build.succeeded"), 60)
    ok(team.api.patch(f"/v2{path}", json={"public": True}))
    ok(team.api.delete(path))
    team.limit(sandboxes=1)
    assert " ".join(types(team.events())) == (
        "team.created key.created secret.created secret.updated secret.deleted volume.created "
        "volume.deleted build.started build.succeeded template.updated template.deleted "
        "team.updated"
    )
    assert "hush" not in json.dumps(team.events())
    assert types(team.events(type="volume,team.updated")) == [
        *("volume.created", "volume.deleted", "team.updated")
    ]
    assert types(other.events()) == ["team.created", "key.created"]
    refused(team.api.get(f"{V1}/events?type=sandboxes"), 400, "no type of event")

    pages, token = [], ""
    while token is not None:
        reply = team.api.get(f"{V1}/events", params={"limit": 5, "nextToken": token})
        pages, token = [*pages, *ok(reply)], reply.headers.get("x-next-token")
    assert pages == team.events()[::-1]


def test_a_follower_waits_for_its_own_kind_and_misses_none_across_a_crash(start_server):
    server = start_server()

    def follow(cursor, wait):
        query = {"after": cursor, "wait": wait, "type": "secret", "limit": 2}
        return ok(server.api.get(f"{V1}/events/next", params=query))

    start = ok(server.api.get(f"{V1}/events/next"))
    assert start["events"] == follow(start["cursor"], 0.05)["events"] == []
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(follow, start["cursor"], 30)
        ok(server.api.post("/volumes", json={"name": "v", "sizeMB": 16}))
        ok(server.api.post("/secrets", json={"name": "a", "value": "v"}))
        first = waiting.result(20)
    for name in "bcd":
        ok(server.api.post("/secrets", json={"name": name, "value": "v"}))
    server.crash()
    server.start()
    second = follow(first["cursor"], 0)
    pages = first, second, follow(second["cursor"], 0)
    assert [[x["data"]["name"] for x in page["events"]] for page in pages] == [
        *(["a"], ["b", "c"], ["d"])
    ]


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = http.status
            http.posts.put((status, self.path, dict(self.headers), body))
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.posts, http.status = queue.Queue(), 204
        http.address = f"127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=[0.02]).start()
        yield http
        http.shutdown()


def test_a_webhook_gets_each_event_signed_and_in_order_through_failures(start_server, receiver):
    server = start_server(caller_allow=receiver.address)
    url = f"http://me:pass-word@{receiver.address}/in?token=hush-hush"
    body, once = {"url": url, "types": ["secret.*"]}, {"Idempotency-Key": "k"}
    hook = ok(server.api.post(f"{V1}/webhooks", json=body, headers=once))
    assert ok(server.api.post(f"{V1}/webhooks", json=body, headers=once)) == hook

    def status():
        (found,) = ok(server.api.get(f"{V1}/webhooks"))
        return found

    receiver.status = 307
    with team_on(server, "other") as other:
        ok(other.api.post("/secrets", json={"name": "theirs", "value": "v"}))
        refused(other.api.delete(f"{V1}/webhooks/{hook['webhookID']}"), 404, "not found")
    for name in "ab":
        ok(server.api.post("/secrets", json={"name": name, "value": "v"}))
    assert "status 307" in eventually(lambda: status()["lastError"])
    server.crash()
    receiver.status = 204
    server.start()

    posts = [receiver.posts.get(timeout=15)]
    while sum(each[0] == 204 for each in posts) < 2:
        posts.append(receiver.posts.get(timeout=15))
    events = [Webhook(hook["secret"]).verify(body, headers) for *_, headers, body in posts]
    assert events[-2:] == local(server).events(type="secret")
    ours = [sandlot.Webhook.verify(hook["secret"], headers, body) for *_, headers, body in posts]
    assert [(x.id, x.data) for x in ours] == [(x["id"], x["data"]) for x in events]
    assert len({headers["webhook-id"] for _, _, headers, _ in posts[:-1]}) == 1
    _, path, headers, body = posts[-1]
    assert (path, headers["authorization"]) == ("/in?token=hush-hush", "Basic bWU6cGFzcy13b3Jk")
    with pytest.raises(WebhookVerificationError):
        Webhook(hook["secret"]).verify(body.replace(b'"b"', b'"c"'), headers)

    assert (status()["lastError"], status()["url"]) == (None, f"http://{receiver.address}/in")
    for file in (*(server.data_dir / "state").glob("sandlot.db*"), server.log):
        assert not any(each in file.read_bytes() for each in (b"pass-word", b"hush-hush"))

    everything = {"url": f"http://{receiver.address}/all", "allTeams": True}
    ok(server.api.delete(f"{V1}/webhooks/{hook['webhookID']}"))
    ok(server.api.post(f"{V1}/webhooks", json=everything))
    ok(server.api.post("/secrets", json={"name": "c", "value": "v"}))
    ok(server.api.post(f"{V1}/teams", json={"name": "later"}))
    later = [receiver.posts.get(timeout=15) for _ in range(2)]
    assert [(x[1], json.loads(x[3])["teamID"]) for x in later] == [
        *(("/all", "default"), ("/all", "later"))
    ]


def test_a_webhook_cannot_lead_to_the_host(team, receiver):
    for url, status, words in (
        (f"http://{receiver.address}/", 403, "may not reach"),
        ("ftp://127.0.0.1/", 400, "must begin with http"),
        (f"http://{receiver.address}/\r\nX: y", 400, "printable"),
    ):
        refused(team.api.post(f"{V1}/webhooks", json={"url": url}), status, words)
    assert ok(team.api.get(f"{V1}/webhooks")) == []


def administrator(team):
    made = ok(team.server.api.post(f"{V1}/keys", json={"team": team.name, "admin": True}))
    return Team(team.server, team.name, made["key"], made["keyID"])


def test_a_webhook_for_all_teams_ends_with_the_key_that_made_it(start_server, receiver):
    server = start_server(caller_allow=receiver.address)

    def hook(api, path, everything=True):
        body = {"url": f"http://{receiver.address}{path}", "types": ["secret"]}
        return ok(api.post(f"{V1}/webhooks", json=body | {"allTeams": everything}))["webhookID"]

    def listed():
        return [each["webhookID"] for each in ok(server.api.get(f"{V1}/webhooks"))]

    revoked = administrator(local(server))
    hook(revoked.api, "/revoked")
    kept = [hook(revoked.api, "/own", everything=False), hook(server.api, "/local")]
    with team_on(server, "leaving") as leaving:
        hook(server.client({"X-API-Key": administrator(leaving).key} | FOR_DEFAULT), "/left")
    ok(server.api.delete(f"{V1}/keys/{revoked.key_id}"))
    assert listed() == kept
    for name in "ab":
        ok(server.api.post("/secrets", json={"name": name, "value": "v"}))
        assert {receiver.posts.get(timeout=15)[1] for _ in kept} == {"/own", "/local"}

    server.stop()
    (server.data_dir / "api-key").unlink()
    server.start()
    assert listed() == kept[:1]
    assert len(local(server).events(type="webhook.deleted")) == 3


@pytest.mark.parametrize("route", ["keys", "webhooks", "teams"])
def test_a_request_held_open_past_its_keys_revocation_leaves_no_way_in(
    start_server, receiver, route
):
    server = start_server(caller_allow=receiver.address)
    admin = administrator(local(server))
    hook = {"url": f"http://{receiver.address}/", "allTeams": True}
    bodies = {"keys": {"admin": True}, "webhooks": hook, "teams": {"name": "late"}}

    def slow_body():
        yield b" "
        eventually(lambda: ok(server.api.get(f"{V1}/keys"))[-1]["lastUsedAt"])
        ok(server.api.delete(f"{V1}/keys/{admin.key_id}"))
        yield json.dumps(bodies[route]).encode()

    headers = {"Content-Type": "application/json"}
    assert admin.api.post(f"{V1}/{route}", content=slow_body(), headers=headers).status_code == 401
    assert len(ok(server.api.get(f"{V1}/keys")) + ok(server.api.get(f"{V1}/webhooks"))) == 1
