import uuid
from pathlib import Path

import pytest

import sandlot.server
from sandlot.server.model import SECOND
from sandlot.server.teams.passes import Passes
from tests.operation.support import V1, ok, refused, team_on

FILES = Path(sandlot.server.__file__).parent / "dashboard"
TICKETS, SESSIONS = f"{V1}/dashboard/tickets", f"{V1}/dashboard/sessions"


@pytest.fixture
def team(server):
    with team_on(server, f"t{uuid.uuid4().hex[:8]}") as team:
        yield team


@pytest.fixture
def ask(server):
    with server.client() as client:
        yield lambda key, method, path, **headers: client.request(
            method, path, headers={"X-API-Key": key, **headers}
        )


def test_its_files_need_no_key_and_come_with_the_policy(server):
    names = [x.relative_to(FILES) for x in FILES.rglob("*") if x.suffix in (".js", ".css", ".svg")]
    assert Path("xterm/xterm.js") in names, "run scripts/install-xterm"
    with server.client() as web:
        for path, name in [("/", "index.html"), *((f"/dashboard/{x}", x) for x in names)]:
            reply = web.get(path)
            assert reply.content == (FILES / name).read_bytes()
            policy = set(reply.headers["content-security-policy"].split("; "))
            assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < policy
            assert reply.headers["x-content-type-options"] == "nosniff"
            assert reply.headers["referrer-policy"] == "no-referrer"
            assert "set-cookie" not in reply.headers
        assert web.get(path, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304
        for name in ("", "absent.js", "%2e%2e/main.py", "%2e%2e/dashboard/main.js", "main.js%00"):
            assert web.get(f"/dashboard/{name}").status_code == 404
        assert web.post("/").status_code == 401


@pytest.mark.parametrize("port", [8000, 49983, 49999])
def test_it_is_not_served_on_a_sandboxs_host(server, sandbox, port):
    with server.client({"Host": f"{port}-{sandbox.sandbox_id}.localhost"}) as web:
        for path in ("/", "/dashboard/main.js"):
            assert web.get(path).status_code in (401, 404, 502)


def test_a_ticket_begins_one_session_and_does_nothing_else(ask, team):
    ticket = ok(team.api.post(TICKETS))["token"]
    for method, path in (("GET", "/v2/sandboxes"), ("POST", TICKETS), ("GET", "/metrics")):
        refused(ask(ticket, method, path), 401, "not valid")
    assert ok(ask(ticket, "POST", SESSIONS))["team"] == team.name
    refused(ask(ticket, "POST", SESSIONS), 401, "has been used")


def test_a_session_is_its_key_and_no_more_and_cannot_renew_itself(ask, server, team):
    session, spare = (ok(team.api.post(path))["token"] for path in (SESSIONS, TICKETS))
    assert ok(ask(session, "GET", f"{V1}/identity"))["key"]["keyID"] == team.key_id
    refused(ask(session, "POST", f"{V1}/keys"), 403, "administrator")
    refused(ask(session, "GET", "/v2/sandboxes", **{"Sandlot-Team": "default"}), 403, "another")
    for path in (SESSIONS, TICKETS):
        refused(ask(session, "POST", path), 403, "cannot begin another")
    ok(team.api.delete(f"{SESSIONS}/current"))  # with the key, which ends nothing
    ok(ask(session, "GET", "/v2/sandboxes"))

    ok(server.api.delete(f"{V1}/keys/{team.key_id}"))
    refused(ask(session, "GET", "/v2/sandboxes"), 401, "has ended")
    refused(ask(spare, "POST", SESSIONS), 401, "has expired")


def test_an_administrators_ticket_remembers_the_team(ask, server, team):
    ticket = ok(ask(server.key, "POST", TICKETS, **{"Sandlot-Team": team.name}))["token"]
    assert ok(ask(ticket, "POST", SESSIONS))["team"] == team.name


def test_links_are_only_for_the_sandboxs_team(server, sandbox, team):
    path = f"{V1}/sandboxes/{sandbox.sandbox_id}/links"
    assert ok(server.api.get(path, params={"port": 80})) == [
        {"port": 80, "origin": None, "target": "/"}
    ]
    assert team.api.get(path, params={"port": 80}).status_code == 404
    for ports in ([], [0], [65536], [80] * 101):
        refused(server.api.get(path, params={"port": ports}), 400, "port")


def test_passes_expire_and_a_key_with_too_many_loses_only_its_own():
    time = [0]
    passes = Passes("p_", seconds=10, per_key=3, clock=lambda: time[0])
    other = passes.issue("other", "team")[0].encode()
    own = [passes.issue("own", "team")[0].encode() for _ in range(5)]
    assert [bool(passes.find(each)) for each in own] == [False, False, True, True, True]
    time[0] = 10 * SECOND - 1
    assert passes.find(other).key_digest == "other"
    time[0] += 1
    assert passes.find(other) is None
    passes.issue("own", "team")
    assert len(passes) == 1
