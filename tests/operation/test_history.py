"""What is on record about a sandbox that has ended, and transcripts."""

import asyncio
import threading
from contextlib import closing
from datetime import datetime

import e2b
import pytest

import sandlot
from sandlot.server.egress.log import Entry
from sandlot.server.errors import InvalidArgument
from sandlot.server.events import archive
from sandlot.server.records import EventFilter, EventType
from sandlot.server.sandboxes.recorder import MAX_TEXT, Recorder
from sandlot.server.settings import Settings
from sandlot.server.store import Store, events, transcripts
from sandlot.server.teams.directory import Teams
from tests.harness import eventually
from tests.integration import raw
from tests.operation.support import V1, local, ok, refused

MIB = 1 << 20
# Half a second of CPU time, with so many MiB held.
WORK = """python3 -c '
import time
held = b"x" * (%d << 20)
while time.process_time() < 0.5: pass'"""


def record(team, sandbox):
    return ok(team.api.get(f"{V1}/history/{sandbox.sandbox_id}"))


def transcript(team, sandbox, **query):
    return ok(team.api.get(f"{V1}/sandboxes/{sandbox.sandbox_id}/transcript", params=query))


def test_use_adds_up_over_hibernation_rollback_and_a_crash(start_server):
    team = local(server := start_server())
    sandbox = team.create(metadata={"job": "7"})
    path = f"/sandboxes/{sandbox.sandbox_id}"
    build = ok(team.api.get(path))["buildID"]
    snapshot = ok(team.api.post(f"{path}/snapshots", json={"memory": False}))["snapshotID"]
    sandbox.commands.run(WORK % 300)
    ok(team.api.post(f"{path}/pause", json={"hibernate": True}))
    server.crash()
    server.start()
    ok(team.api.post(f"/v2{path}/connect"))
    sandbox.commands.run(WORK % 1)
    ok(team.api.post(f"{V1}{path}/rollback", json={"snapshotID": snapshot}))
    sandbox.commands.run(WORK % 1)
    refused(team.api.get(f"{V1}/history/{sandbox.sandbox_id}"), 404, "not in the history")
    sandbox.kill()

    found = record(team, sandbox)
    assert 1.5 <= found["cpuSeconds"] < found["runSeconds"] * found["cpuCount"]
    assert 300 * MIB < found["peakMemoryBytes"] < 500 * MIB
    assert (found["buildID"], found["alias"], found["metadata"]) == (build, "base", {"job": "7"})
    assert (found["endKind"], found["endReason"]) == ("killed", "it was killed on request")
    at = {x["type"]: datetime.fromisoformat(x["timestamp"]) for x in team.events(type="sandbox")}
    spans = [
        at[f"sandbox.{b}"] - at[f"sandbox.{a}"]
        for a, b in (("created", "paused"), ("resumed", "ended"))
    ]
    assert found["runSeconds"] == pytest.approx(sum(x.total_seconds() for x in spans), abs=0.3)


def test_the_history_is_filtered_paged_and_totalled_by_metadata(team, new_team):
    sandboxes = [
        team.create(metadata=x) for x in ({"user": "a&b"}, {"user": "c"}, {"user": "c"}, {})
    ]
    sandboxes[0].commands.run(WORK % 1)
    for each in sandboxes:
        each.kill()
    ids = [each.sandbox_id for each in sandboxes]

    def listed(**query):
        return [each["sandboxID"] for each in ok(team.api.get(f"{V1}/history", params=query))]

    token = team.api.get(f"{V1}/history?limit=3").headers["x-next-token"]
    assert listed(limit=3) + listed(nextToken=token) == listed(template="base") == ids[::-1]
    assert (listed(metadata="user=a%26b"), listed(template="none")) == (ids[:1], [])
    middle = record(team, sandboxes[2])["endedAt"]
    assert (listed(endedBefore=middle), listed(endedAfter=middle)) == (ids[1::-1], ids[:1:-1])

    totals = ok(team.api.get(f"{V1}/history/totals", params={"by": "user"}))
    assert {x["value"]: x["sandboxes"] for x in totals} == {"a&b": 1, "c": 2, None: 1}
    assert (totals[0]["value"], totals[0]["cpuSeconds"] >= 0.5) == ("a&b", True)
    (whole,) = ok(team.api.get(f"{V1}/history/totals"))
    for name in ("sandboxes", "cpuSeconds", "runSeconds"):
        assert whole[name] == pytest.approx(sum(x[name] for x in totals), abs=0.01)
    assert whole["peakMemoryBytes"] == max(x["peakMemoryBytes"] for x in totals)

    other = new_team()
    assert ok(other.api.get(f"{V1}/history")) == ok(other.api.get(f"{V1}/history/totals")) == []
    refused(other.api.get(f"{V1}/history/{ids[0]}"), 404, "not in the history")


def test_a_transcript_has_commands_exits_and_egress_and_outlasts_its_sandbox(team, new_team):
    sandbox = team.create(transcript=True, allow_internet_access=False, envVars={"A": "hush"})
    with pytest.raises(e2b.CommandExitException):
        sandbox.commands.run("exit 3", cwd="/tmp", user="root", envs={"B": "hush"})
    with pytest.raises(e2b.InvalidArgumentException):
        sandbox.commands.run("true", cwd="/none")
    sandbox.commands.run("getent hosts denied.test; true # " + "x" * MAX_TEXT)
    unheard = sandbox.commands.run("read; echo unread; exit 4", background=True, stdin=True)
    unheard.disconnect()
    sandbox.commands.send_stdin(unheard.pid, "\n")
    eventually(lambda: transcript(team, sandbox)[-1]["exitCode"] == 4)
    sandbox.commands.run("sleep 1000", background=True).disconnect()
    (fork,) = ok(team.api.post(f"/sandboxes/{sandbox.sandbox_id}/fork", json={"memory": False}))
    assert ok(team.api.get(f"/sandboxes/{fork['sandbox']['sandboxID']}"))["hasTranscript"]
    sandbox.kill()

    entries = transcript(team, sandbox)
    failed, unstarted, long, heard, cut_off = (x for x in entries if x["kind"] == "command")
    assert (failed["argv"][-1], failed["cwd"], failed["user"]) == ("exit 3", "/tmp", "root")
    assert [x["exitCode"] for x in (failed, unstarted, long, heard, cut_off)] == [
        3,
        None,
        0,
        4,
        None,
    ]
    assert "working directory" in unstarted["error"]
    assert (long["truncated"], len("".join(long["argv"]))) == (True, MAX_TEXT)
    assert {(x["name"], x["verdict"]) for x in entries if x["kind"] == "egress"} >= {
        ("denied.test", "denied")
    }
    assert "hush" not in str(entries)

    path = f"{V1}/sandboxes/{sandbox.sandbox_id}/transcript"
    token = team.api.get(path, params={"limit": 2}).headers["x-next-token"]
    assert transcript(team, sandbox, nextToken=token) == entries[2:]
    refused(new_team().api.get(path), 404, "not found")


def test_a_transcript_is_kept_only_if_the_sandbox_or_its_team_asks(team, new_team):
    plain = team.create()
    refused(team.api.get(f"{V1}/sandboxes/{plain.sandbox_id}/transcript"), 409, "no transcript")
    watched = new_team(transcripts=True)
    sandbox = watched.create(transcript=False)
    sandbox.commands.run("true")
    assert [each["exitCode"] for each in transcript(watched, sandbox)] == [0]


def test_an_exit_while_the_server_is_down_is_entered_and_a_prune_erases_it(start_server):
    team = local(server := start_server())
    sandbox = team.create(transcript=True)
    command = sandbox.commands.run("sleep 0.5; exit 5 # pruned-away", background=True)
    command.disconnect()
    server.crash()
    server.start()
    eventually(lambda: transcript(team, sandbox)[0]["exitCode"] == 5)
    everything = f"{V1}/history?endedBefore=2999-01-01T00:00:00Z"
    assert ok(team.api.delete(everything)) == {"sandboxes": 0}
    sandbox.kill()
    for query in ("", "?endedBefore=", "?ended_before=2020-01-01T00:00:00Z"):
        refused(team.api.delete(f"{V1}/history{query}"), 400, "endedBefore")
    assert ok(team.api.delete(f"{V1}/history?endedBefore=2020-01-01T00:00:00Z"))["sandboxes"] == 0
    assert ok(team.api.delete(everything)) == {"sandboxes": 1}
    for file in (server.data_dir / "state").glob("sandlot.db*"):
        assert b"pruned-away" not in file.read_bytes()


def test_a_full_transcript_says_so_once_and_a_repeat_is_entered_once(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_ENTRIES", 2)
    with closing(Store(tmp_path / "db")) as store:
        calls = [("cell", "a"), ("cell", "a"), ("cell", None), ("cell", "b"), ("cell", "c")]
        for time, (kind, call) in enumerate([*calls, ("egress", None)]):
            store.run_now(transcripts.add, "s", kind, time, {}, call)
        entries = store.run_now(transcripts.page, "s", None, 100)
    assert [(x.time, x.kind) for x in entries] == [
        (0, "cell"),
        (2, "cell"),
        (3, "cut"),
        (5, "egress"),
    ]


def test_old_and_surplus_events_go_but_a_flood_spares_administrative_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_EVENTS", 2)
    with closing(Store(tmp_path / "db")) as store:
        teams = Teams(store)
        for subject in "abcd":
            store.run_now(events.add, EventType.SANDBOX_CREATED, "default", subject, {})

        def left_after_tidying(**settings):
            asyncio.run(archive.Archive(Settings(**settings), store, teams, None).tidy())
            return [x.subject for x in store.run_now(events.after, EventFilter(None), 0, 99)[0]]

        assert left_after_tidying() == ["default", "c", "d"]
        assert left_after_tidying(event_days=1e-12) == []
        # A follower's or a webhook's cursor outlives the events. Only one never given is refused.
        assert store.run_now(events.after, EventFilter(None), 5, 99) == ([], 5)
        with pytest.raises(InvalidArgument, match="6 is beyond the newest event"):
            store.run_now(events.after, EventFilter(None), 6, 99)
        store.run_now(events.add, EventType.SANDBOX_CREATED, "default", "e", {})
        assert store.run_now(events.newest) == 6


def test_a_transcript_has_cells_and_not_the_kernels_own_commands(team):
    sandbox = sandlot.Sandbox.connect(team.create(transcript=True).sandbox_id, **team.options)
    assert sandbox.run_code("6 * 7").text == "42"
    assert [(x["kind"], x["language"], x["code"]) for x in transcript(team, sandbox)] == [
        ("cell", "python", "6 * 7")
    ]


def test_a_command_cannot_hide_behind_the_idempotency_key_of_another(new_team):
    sandbox = (team := new_team(transcripts=True)).create()
    envd, once = team.envd(sandbox.sandbox_id), {"Idempotency-Key": "k"}
    envd.collect("Start", {"process": {"cmd": "/harmless"}}, once)
    for _ in range(2):
        assert raw.output(envd.collect("Start", raw.shell("echo ran"), once)) == b"ran\n"
    assert [x["argv"][-1] for x in transcript(team, sandbox)] == ["/harmless", "echo ran"]


async def test_a_flood_of_connections_is_entered_between_other_transactions(tmp_path):
    with closing(Store(tmp_path / "db")) as store:
        recorder = Recorder(store, "s")
        for _ in range(300):
            recorder.connection(Entry("tcp", None, "192.0.2.1", 80, "denied"))
        flushing = asyncio.create_task(recorder.flush())
        await asyncio.sleep(0)
        assert 0 < len(await store.run(transcripts.page, "s", None, 999)) < 300
        await flushing
        assert len(await store.run(transcripts.page, "s", None, 999)) == 300


async def test_a_long_search_holds_up_no_change_and_spoils_no_checkpoint(tmp_path):
    began, may_end = threading.Event(), threading.Event()

    def search(connection):
        before = events.newest(connection)
        began.set()
        assert may_end.wait(30)
        return before, events.newest(connection)

    with closing(Store(tmp_path / "db")) as store:
        searching = asyncio.create_task(store.read(search))
        await asyncio.to_thread(began.wait, 30)
        checkpoint = asyncio.create_task(asyncio.to_thread(store.checkpoint))
        await store.run(events.add, EventType.SANDBOX_CREATED, "default", "a", {})
        may_end.set()
        assert await searching == (0, 0)
        await checkpoint
        assert (tmp_path / "db-wal").stat().st_size == 0
        assert await store.read(events.newest) == 1
