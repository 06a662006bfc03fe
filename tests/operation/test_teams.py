"""Teams and their keys."""

import pytest

from sandlot.server.errors import RateLimited
from sandlot.server.teams.rates import Rates
from sandlot.server.tenancy import Limits, Team
from tests.operation.support import V1, empty, local, ok, refused, team_on


def test_a_key_is_shown_once_and_works_until_it_is_revoked(server, team):
    made = ok(server.api.post(f"{V1}/keys", json={"team": team.name, "name": "ci ✓"}))
    with server.client({"X-API-Key": made["key"]}) as api:
        identity = ok(api.get(f"{V1}/identity"))
        assert (identity["team"]["name"], identity["key"]["keyID"]) == (team.name, made["keyID"])
        listed = api.get(f"{V1}/keys")
        assert [each["keyID"] for each in ok(listed)] == [team.key_id, made["keyID"]]
        assert made["key"] not in listed.text
        assert [bool(each["lastUsedAt"]) for each in ok(listed)] == [False, True]
        assert (ok(listed)[1]["name"], ok(listed)[1]["ending"]) == ("ci ✓", made["key"][-4:])
        ok(server.api.delete(f"{V1}/keys/{made['keyID']}"))
        refused(api.get("/sandboxes"), 401, "not valid")
    refused(server.api.delete(f"{V1}/keys/{made['keyID']}"), 404, "not found")
    refused(server.api.delete(f"{V1}/keys/local"), 409, "delete its file")


def test_teams_keys_and_limits_outlast_a_crash_and_no_file_holds_a_key(start_server):
    server = start_server()
    with team_on(server, "kept", transcripts=True, sandboxes=3) as team:
        gone = ok(server.api.post(f"{V1}/keys", json={"team": "kept"}))
        ok(server.api.delete(f"{V1}/keys/{gone['keyID']}"))
        server.crash()
        for file in (*(server.data_dir / "state").glob("sandlot.db*"), server.log):
            assert team.key.encode() not in file.read_bytes()
        server.start()
        found = ok(team.api.get(f"{V1}/teams/kept"))
        assert (found["limits"]["sandboxes"], found["transcripts"]) == (3, True)
        assert team.api.get("/sandboxes", headers={"X-API-Key": gone["key"]}).status_code == 401


def test_only_an_administrator_manages_teams_and_keys(server, team):
    for method, path, body in (
        ("POST", "/teams", {"name": "mine"}),
        ("PATCH", f"/teams/{team.name}", {"limits": {"sandboxes": None}}),
        ("DELETE", f"/teams/{team.name}", None),
        ("POST", "/keys", {"admin": True}),
        ("DELETE", f"/keys/{team.key_id}", None),
        ("GET", "/keys?allTeams=true", None),
        ("GET", "/events?allTeams=true", None),
        ("GET", "/events/next?allTeams=true", None),
        ("POST", "/webhooks", {"url": "http://127.0.0.1:1", "allTeams": True}),
        ("DELETE", "/history?endedBefore=2020-01-01T00:00:00Z", None),
    ):
        refused(reply := team.api.request(method, V1 + path, json=body), 403, "administrator")
        assert reply.json()["error_code"] == "admin_required"
    refused(team.api.get("/sandboxes", headers={"Sandlot-Team": "default"}), 403, "administrator")
    refused(team.api.get("/sandboxes", headers={"Sandlot-Team": "none"}), 403, "administrator")
    refused(reply := team.api.get(f"{V1}/teams/default"), 404, "not found")
    assert reply.json()["error_code"] == "team_not_found"
    assert [each["name"] for each in ok(team.api.get(f"{V1}/teams"))] == [team.name]


def test_an_administrator_acts_for_a_team_only_when_it_says_so(server, team):
    sandbox = team.create()
    path = f"/sandboxes/{sandbox.sandbox_id}"
    refused(server.api.delete(path), 404, "not found")
    refused(server.api.delete(path, headers={"Sandlot-Team": "none"}), 404, "team 'none'")
    ok(server.api.delete(path, headers={"Sandlot-Team": team.name}))
    assert team.events(type="sandbox.ended")[0]["keyID"] == "local"


@pytest.mark.parametrize("name", ["", "A", "a/b", "-a", "a" * 64, "e2bdev", "é", "a\n"])
def test_a_team_has_a_plain_name(server, name):
    refused(server.api.post(f"{V1}/teams", json={"name": name}), 400, "a team's name")


@pytest.mark.parametrize(
    "limits", [{"sandboxes": -1}, {"cpus": 1}, {"memoryMB": "1"}, {"diskMB": 2**31}]
)
def test_a_bad_limit_is_refused(server, team, limits):
    reply = server.api.patch(f"{V1}/teams/{team.name}", json={"limits": limits})
    refused(reply, 400, f"limits.{next(iter(limits))}")


def test_an_update_changes_only_what_it_names(new_team):
    team = new_team(transcripts=True, sandboxes=2, cpuCount=4)
    changed = team.limit(sandboxes=None, memoryMB=512)
    limits = {name: most for name, most in changed["limits"].items() if most is not None}
    assert (limits, changed["transcripts"]) == ({"cpuCount": 4, "memoryMB": 512}, True)


def test_a_repeated_request_makes_one_key(server, team):
    def post(name):
        body, headers = {"team": team.name, "name": name}, {"Idempotency-Key": team.name}
        return server.api.post(f"{V1}/keys", json=body, headers=headers)

    assert ok(post("once")) == ok(post("once"))
    refused(post("other"), 409, "a different request")
    assert len(ok(team.api.get(f"{V1}/keys"))) == 2


def test_a_team_goes_only_when_empty_and_its_successor_inherits_nothing(server, team):
    team.create(transcript=True).kill()
    team.create()
    ok(team.api.post("/secrets", json={"name": "s", "value": "v"}))
    refused(server.api.delete(f"{V1}/teams/{team.name}"), 409, "sandboxes: 1, secrets: 1")
    empty(server, team.name)
    ok(server.api.delete(f"{V1}/teams/{team.name}"))
    refused(team.api.get("/sandboxes"), 401, "not valid")
    with team_on(server, team.name) as successor:
        assert ok(successor.api.get(f"{V1}/history")) == []
        assert [each["type"] for each in successor.events()] == ["team.created", "key.created"]
    kept = local(server).events(allTeams=True, subjectID=team.name)
    assert [each["type"] for each in kept] == ["team.created", "team.deleted"] * 2
    refused(server.api.delete(f"{V1}/teams/default"), 409, "local key")


def test_requests_over_the_rate_are_refused_and_commands_go_on(new_team):
    team, other = new_team(), new_team(requestsPerMinute=3)
    sandbox = team.create()
    team.limit(requestsPerMinute=3)
    replies = [team.api.get("/sandboxes") for _ in range(4)]
    assert [each.status_code for each in replies] == [200, 200, 200, 429]
    assert replies[3].json()["error_code"] == "rate_limited"
    assert 1 <= int(replies[3].headers["retry-after"]) <= 20
    assert sandbox.commands.run("echo on").stdout == "on\n"
    ok(other.api.get("/sandboxes"))


def test_spent_requests_come_back_evenly():
    time = 0
    rates, team = Rates(lambda: time), Team("a", 0, Limits(requests_per_minute=6))
    for _ in range(6):
        rates.spend(team)
    time = 3.5
    with pytest.raises(RateLimited) as refusal:
        rates.spend(team)
    assert refusal.value.retry_after == 7
    time = 10
    rates.spend(team)
    time = 10_000  # an idle hour earns no more than a minute does
    for _ in range(6):
        rates.spend(team)
    with pytest.raises(RateLimited):
        rates.spend(team)
