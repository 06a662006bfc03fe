"""Teams, events, webhooks, the history and transcripts, through the Python SDK."""

import asyncio
import base64
import inspect
import json
import logging
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice
from types import SimpleNamespace

import pytest
import standardwebhooks

import sandlot
from sandlot import Events, HistoryQuery, Sandbox, Sandlot, Secret, Team
from tests.harness import eventually

CLASSES = ("Team", "ApiKey", "Webhook", "History", "Events", "Sandbox", "Secret")


class Waited:
    """Makes the calls of an async class blocking ones, and its paginators lists."""

    def __init__(self, kind, runner):
        self.kind, self.runner = kind, runner

    def __getattr__(self, name):
        async def call(*args, **options):
            result = getattr(self.kind, name)(*args, **options)
            return await result if inspect.isawaitable(result) else [x async for x in result]

        return lambda *args, **options: self.runner.run(call(*args, **options))


@pytest.fixture(params=["sync", "async"])
def bind(request, server):
    """A `Sandlot` of either half. The variables lead nowhere, so only a bound class works."""
    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:

        def client(key=server.key, **options):
            bound = Sandlot(api_url=server.env["SANDLOT_URL"], api_key=key, **options)
            halves = {name: Waited(getattr(bound, f"Async{name}"), runner) for name in CLASSES}
            return bound if request.param == "sync" else SimpleNamespace(**halves)

        patch.setenv("SANDLOT_API_KEY", "unset")
        yield client


def failure(call, *args, **options):
    with pytest.raises(sandlot.SandlotException) as caught:
        call(*args, **options)
    return caught.value


def names(events):
    return [each.data["name"] for each in events]


def test_a_team_and_its_key_from_first_to_last(bind):
    admin, name = bind(), f"t{uuid.uuid4().hex[:8]}"
    made = admin.Team.create(name, limits={"sandboxes": 3, "lifetime": 599.5, "disk_mb": 50_000})
    given = {key: most for key, most in made.limits.items() if most}
    assert given == {"sandboxes": 3, "lifetime": 600, "disk_mb": 50_000}
    assert failure(admin.Team.create, name).code == "already_exists"
    assert failure(admin.Team.update, name, limits={"cpus": 1}).code == "invalid_argument"
    changed = admin.Team.update(name, limits={"sandboxes": None, "cpu_count": 4}, transcripts=True)
    assert changed.limits == made.limits | {"sandboxes": None, "cpu_count": 4}
    assert changed.transcripts
    assert changed == admin.Team.get_info(name) in admin.Team.list()

    key = admin.ApiKey.create("ci", team=name)
    assert key.key not in repr(key)
    member = bind(key.key)
    identity = member.ApiKey.get_identity()
    assert (identity.team, identity.key.key_id, identity.key.admin) == (changed, key.key_id, False)
    assert [(x.name, x.ending) for x in member.ApiKey.list()] == [("ci", key.key[-4:])]
    assert {"local", key.key_id} <= {x.key_id for x in admin.ApiKey.list(all_teams=True)}
    assert member.Team.list() == [changed]
    refusal = failure(member.ApiKey.create)
    assert (refusal.code, "administrator's key" in refusal.hint) == ("permission_denied", True)

    member.Secret.create("s", "v")
    assert failure(admin.Team.destroy, name).code == "failed_precondition"
    assert admin.Secret.destroy("s", team=name)
    refusal = failure(admin.ApiKey.revoke, key.key)
    assert (refusal.code, key.key in str(refusal)) == ("invalid_argument", False)
    assert [admin.ApiKey.revoke(key.key_id) for _ in "12"] == [True, False]
    assert failure(member.ApiKey.get_identity).code == "unauthenticated"
    assert [admin.Team.destroy(name) for _ in "12"] == [True, False]
    assert not any(admin.Team.destroy(name, team=each) for each in (name, "default"))
    assert failure(admin.Team.get_info, name).code == "team_not_found"


def test_an_administrator_acts_for_the_team_that_is_named(server, team, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SANDLOT_TEAM", team.name)
        sandbox, volume = Sandbox.create(), sandlot.Volume.create("v", size_mb=16)
        assert sandlot.ApiKey.get_identity(team="").team.name == "default"
    assert team.usage()["sandboxes"] == 1
    volume.write_file("a", "b")
    assert sandbox.commands.run("echo hi").stdout == "hi\n"
    assert sandbox.kill(request_timeout=30)  # it remembers its team


def test_a_team_that_is_not_there_does_not_pass_for_something_else_that_is_not(team):
    calls = [Sandbox.kill, Secret.exists, sandlot.Volume.destroy, sandlot.Template.exists]
    for call in [*calls, Team.destroy, sandlot.Webhook.destroy, Sandbox.create]:
        assert type(failure(call, team.name, team="nobody")) is sandlot.TeamNotFoundException, call
    assert failure(Team.list, team="a\r\nb: c").code == "invalid_argument"


def test_a_team_at_its_limit_is_told_so_at_once(new_team, caplog):
    team = new_team(sandboxes=1)
    with Sandbox.create(api_key=team.key) as sandbox:
        refusal = failure(Sandbox.create, api_key=team.key, logger=logging.getLogger("retries"))
        with pytest.raises(sandlot.RateLimitException) as of_fork:
            raise sandbox.fork(mode="filesystem")[0]
    assert type(refusal) is sandlot.RateLimitException
    assert (refusal.code, of_fork.value.code, caplog.records) == ("team_limit", "team_limit", [])
    assert "sandlot team update" in refusal.hint


def test_calls_beyond_the_rate_wait_their_turn_within_their_deadline(new_team):
    team = new_team(requestsPerMinute=120)
    client = Sandlot(api_key=team.key)
    assert any(team.api.get("/secrets").status_code == 429 for _ in range(1000))
    with ThreadPoolExecutor() as pool:  # and a refused try cannot have killed anything
        assert [*pool.map(client.Sandbox.kill, ["a" * 20] * 3)] == [False] * 3

    client = Sandlot(api_key=new_team(requestsPerMinute=1).key)
    client.Secret.exists("a")
    for options in ({"request_timeout": 10}, {"retries": 0}):
        refusal = failure(client.Secret.exists, "a", **options)
        assert (type(refusal), refusal.code) == (sandlot.RateLimitException, "rate_limited")


def test_a_stream_misses_nothing_before_it_is_read_and_goes_on_from_its_cursor(team):
    client = Sandlot(api_key=team.key)
    client.Secret.create("earlier", "v")
    stream = client.Events.stream(types="secret.created")
    wanted = [f"s{number}" for number in range(110)]  # more than a page
    made = [client.Secret.create(name, "v") for name in wanted]
    assert names(islice(stream, 3)) == wanted[:3]
    assert names(islice(client.Events.stream(after=stream.cursor), 107)) == wanted[3:]
    assert names(islice(stream, 107)) == wanted[3:]
    event = next(client.Events.stream(after=0, subject_id=made[5].secret_id))
    assert (event.type, event.team, event.key_id) == ("secret.created", team.name, team.key_id)
    assert names(client.Events.list(types=["secret"])) == [*wanted[::-1], "earlier"]
    for name in wanted:
        client.Secret.destroy(name)


def test_a_wrong_filter_is_refused_before_anything_is_read(bind, team):
    events = bind(team.key).Events
    for wrong in (
        {"types": "sandboxes"},
        {"types": [""]},
        {"types": 5},
        {"subject_id": ""},
        {"after": -1},
    ):
        assert failure(events.stream, **wrong).code == "invalid_argument", wrong
    ahead = failure(events.stream, after=1 << 40)
    assert ahead.code == "invalid_argument"
    assert "beyond the newest event" in str(ahead)
    assert failure(events.stream, all_teams=True).code == "permission_denied"
    assert [each.type for each in events.list(limit=1)] == ["key.created", "team.created"]


def test_closing_ends_a_loop_that_is_waiting(team):
    async def in_a_task():
        async with await sandlot.AsyncEvents.stream(api_key=team.key) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.1)
            await sandlot.AsyncSecret.create("a", "v", api_key=team.key)
            assert names([await anext(stream)]) == ["a"]
            waiting = asyncio.ensure_future(anext(stream, "ended"))
            await asyncio.sleep(0.2)
        assert await asyncio.wait_for(waiting, 10) == "ended"  # the server would wait 15 s

    asyncio.run(in_a_task())
    with ThreadPoolExecutor() as pool:
        with Events.stream(api_key=team.key) as stream:
            waiting = pool.submit(list, stream)
            time.sleep(0.2)
        assert waiting.result(10) == []


def test_a_stream_outlasts_silence_and_restarts(start_server):
    server = start_server()
    client = Sandlot(api_url=server.env["SANDLOT_URL"], api_key=server.key)
    patient = sandlot.RetryPolicy(retries=1000, max_backoff=0.2)
    hasty = client.Events.stream(request_timeout=3, retries=0, types="secret")
    with ThreadPoolExecutor() as pool, client.Events.stream(retries=patient) as stream:
        seen = pool.submit(names, islice(stream, 3))
        first = pool.submit(next, hasty)
        time.sleep(3.2)
        client.Secret.create("a", "v")
        assert names([first.result(10)]) == ["a"]
        for name, ending in (("b", signal.SIGKILL), ("c", signal.SIGTERM)):
            server.stop(ending)
            assert failure(next, hasty).code == "unreachable"
            server.start()
            client.Secret.create(name, "v")
            assert names([next(hasty)]) == [name]
        assert seen.result(20) == ["a", "b", "c"]


def test_webhooks_are_created_listed_and_deleted(start_server):
    server = start_server(caller_allow="127.0.0.1:1")
    client = Sandlot(api_url=server.env["SANDLOT_URL"], api_key=server.key)
    made = client.Webhook.create("http://127.0.0.1:1/in?token=hush", types="secret")
    assert (made.secret[:6], made.secret in repr(made)) == ("whsec_", False)
    refusal = failure(client.Webhook.create, "http://127.0.0.1:2/")
    assert (refusal.code, "public address" in refusal.hint) == ("permission_denied", True)
    client.Secret.create("a", "v")
    eventually(lambda: client.Webhook.list()[0].failing_since)
    [found] = asyncio.run(client.AsyncWebhook.list())
    assert (found.webhook_id, found.url) == (made.webhook_id, "http://127.0.0.1:1/in")
    assert (found.types, bool(found.last_error)) == (["secret"], True)
    assert [client.Webhook.destroy(made.webhook_id) for _ in "12"] == [True, False]

    client.Sandbox.create().kill()
    assert failure(client.History.prune, None).code == "invalid_argument"
    now = datetime.now(UTC)
    assert "every team's" in failure(client.History.prune, now, team="default").message
    assert [client.History.prune(x) for x in (now - timedelta(hours=1), now, now)] == [0, 1, 0]


def test_a_post_passes_only_if_it_is_signed_with_the_secret_and_recent():
    secret, other = (f"whsec_{base64.b64encode(each * 32).decode()}" for each in (b"a", b"b"))
    event = dict.fromkeys(["teamID", "subjectID", "keyID", "requestID", "type"], "é")
    body = json.dumps(event | {"id": 7, "timestamp": "2026-01-01", "data": {}}, ensure_ascii=False)

    def headers(age=0, key=secret):
        sent = datetime.now(UTC) - timedelta(seconds=age)
        return {
            "Webhook-Id": "evt_7",
            "Webhook-Timestamp": str(int(sent.timestamp())),
            "Webhook-Signature": f"v2,é {standardwebhooks.Webhook(key).sign('evt_7', sent, body)}",
        }

    verify = sandlot.Webhook.verify
    assert verify(secret, headers(280), body).subject_id == "é"
    assert sandlot.AsyncWebhook.verify(f"{secret}\n", headers(), body.encode()).id == 7
    changed = (headers() | {name: "1"} for name in headers())
    for wrong in ({}, headers(320), headers(-320), headers(key=other), *changed):
        refusal = failure(verify, secret, wrong, body)
        assert (type(refusal), refusal.code) == (sandlot.AuthenticationException, "bad_signature")
    assert failure(verify, secret, headers(), f"{body} ").code == "bad_signature"
    for wrong in ("", "whsec_", None, secret[:-4]):
        assert failure(verify, wrong, headers(), body).code == "invalid_argument"
    assert "before any parsing" in failure(verify, secret, headers(), json.loads(body)).message


def test_a_wrong_query_does_not_pass_for_none(bind):
    history = bind().History
    for query in (
        {"template": "base"},
        HistoryQuery(template=""),
        HistoryQuery(metadata={"a": 1}),
        HistoryQuery(metadata={"a": "\udcff"}),
        HistoryQuery(ended_after="2020-01-01"),
        HistoryQuery(ended_before=datetime.min),
    ):
        assert failure(history.get_totals, query=query).code == "invalid_argument", query
        assert failure(lambda x: [*history.list(x)], query).code == "invalid_argument", query
    for by in ("", HistoryQuery(template="base")):
        assert failure(history.get_totals, by).code == "invalid_argument"


def test_the_history_is_filtered_paged_and_totalled(bind, team):
    client, ids = bind(team.key), []
    for labels in ({"job": "a&b=é"}, {"job": "a&b=é"}, {"job": "c"}, {}):
        with Sandbox.create(metadata=labels, api_key=team.key) as sandbox:
            ids.append(sandbox.sandbox_id)
            info = sandbox.get_info()
            assert "not have ended" in failure(client.History.get_info, ids[-1]).hint
    found = [*client.History.list(limit=3)]
    assert [each.sandbox_id for each in found] == ids[::-1]
    assert (last := client.History.get_info(ids[-1])) == found[0]
    assert (last.end_kind, last.build_id, last.name) == ("killed", info.build_id, "base")
    assert (info.has_transcript, last.has_transcript) == (False, False)
    assert last.peak_memory_bytes > 0

    def matching(**query):
        return [ids.index(each.sandbox_id) for each in client.History.list(HistoryQuery(**query))]

    between = found[2].ended_at + (found[1].ended_at - found[2].ended_at) / 2
    assert matching(metadata={"job": "a&b=é"}) == matching(ended_before=between) == [1, 0]
    assert matching(ended_after=between.astimezone().replace(tzinfo=None)) == [3, 2]
    assert matching(template="other") == []
    totals = client.History.get_totals("job")
    assert {each.value: each.sandboxes for each in totals} == {"a&b=é": 2, "c": 1, None: 1}
    [one] = client.History.get_totals(query=HistoryQuery({"job": "c"}))
    assert (one.sandboxes, one.run_seconds) == (1, found[1].run_seconds)


def test_a_transcript_is_read_whole_after_its_sandbox_has_ended(server, sandbox):
    with Sandbox.create(transcript=True, allow_internet_access=False) as kept:
        assert kept.get_info().has_transcript
        for number in range(100):  # so that the rest is on another page
            kept.commands.run(["true", str(number)])
        failure(kept.commands.run, "getent hosts refused.invalid.")
        kept.run_code("1 + 1")
        eventually(lambda: any(each.kind == "egress" for each in kept.get_transcript()))
    entries = Sandbox.get_transcript(kept.sandbox_id)
    assert entries == asyncio.run(sandlot.AsyncSandbox.get_transcript(kept.sandbox_id))
    assert [each.argv[-1] for each in entries[:100]] == [*map(str, range(100))]
    last = {each.kind: each for each in entries}
    assert (last["command"].exit_code, last["cell"].code) == (2, "1 + 1")
    assert (last["egress"].name, last["egress"].verdict) == ("refused.invalid", "denied")
    assert failure(Sandbox.get_transcript, sandbox.sandbox_id).code == "failed_precondition"
