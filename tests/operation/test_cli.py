"""`sandlot team`, `key`, `webhook`, `events`, `history` and `sandbox transcript`."""

import json
import os
import re
import signal
import uuid

from sandlot import ApiKey, Sandbox, Secret
from tests.integration.cli_support import complaint, output, sandlot, started

HOSTILE = "\x1b]0;title\x07[bold]\u202e\x9b"
SPELLED = r"\x1b]0;title\x07[bold]\u202e\x9b"


def holding(key):
    return os.environ | {"SANDLOT_API_KEY": key}


def rows(text):
    return [re.split(r"\s{2,}", line) for line in text.splitlines()]


def test_a_team_is_made_given_a_key_limited_and_deleted(server):
    name = f"t{uuid.uuid4().hex[:8]}"
    limits = ("--sandboxes", "0", "--memory", "2G", "--lifetime", "2.5h", "--rate", "600")
    assert output("team", "create", name, *limits) == f"{name}\n"
    member = holding(output("key", "create", "[bold]ci", "--team", name).strip())
    assert rows(output("team", "list", env=member))[1:] == [
        [name, "0 of 0", "0", "0 B of 2 GiB", "0 B", "150m", "600/min"]
    ]
    changed = json.loads(output("team", "update", name, "--sandboxes", "none", "--json"))
    assert (changed["limits"]["sandboxes"], changed["limits"]["memory_mb"]) == (None, 2048)
    assert "--rate" in complaint(sandlot("team", "update", name, "--rate", "0"))
    assert "administrator's key" in complaint(sandlot("team", "delete", name, env=member))

    [[key_id, *rest]] = rows(output("key", "list", env=member))[1:]
    assert rest[:2] == [name, "[bold]ci"]
    said = complaint(sandlot("key", "revoke", member["SANDLOT_API_KEY"]), 2)
    assert member["SANDLOT_API_KEY"] not in said
    assert "empty" in complaint(sandlot("key", "create", "--team", ""), 2)
    assert ["Acts for", name] in rows(
        output("key", "info", env=os.environ | {"SANDLOT_TEAM": name})
    )
    assert output("key", "revoke", key_id) == f"{key_id}\n"
    assert ApiKey.list(team=name) == []
    assert output("team", "delete", name) == f"{name}\n"


def test_what_a_sandbox_did_is_shown_as_text(team):
    env = holding(team.key)
    output("run", "--transcript", "echo", HOSTILE, env=env)
    labelled = output("sandbox", "create", "--transcript", "-m", f"job={HOSTILE}", env=env).strip()
    assert Sandbox.get_info(labelled, api_key=team.key).has_transcript
    Sandbox.kill(labelled, api_key=team.key)
    ended = json.loads(output("history", "--json", "--since", "1h", env=env))
    [throwaway] = {each["sandbox_id"] for each in ended} - {labelled}
    for command in (
        ("sandbox", "transcript", throwaway),
        ("history",),
        ("history", labelled),
        ("history", "--by", "job"),
        ("events", "--subject", labelled),
    ):
        shown = output(*command, env=env)
        assert shown.replace("\n", "").isprintable(), command
        assert (SPELLED if command[0] != "events" else r"[bold]\u202e\x9b") in shown, command
    [entry] = map(
        json.loads, output("sandbox", "transcript", throwaway, "--json", env=env).splitlines()
    )
    assert (entry["argv"][-1], entry["exit_code"]) == (HOSTILE, 0)


def test_following_events_goes_on_from_the_latest_and_repeats_none(team):
    def next_name():
        return json.loads(process.stdout.readline())["data"]["name"]

    for name in "abc":
        Secret.create(name, "v", api_key=team.key)
    arguments = "events", "--follow", "--limit", "2", "--type", "secret,volume", "--json"
    with started(*arguments, env=holding(team.key)) as process:
        assert [next_name(), next_name()] == ["b", "c"]
        Secret.create("d", "v", api_key=team.key)
        assert next_name() == "d"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=10), process.returncode) == ((b"", b""), 130)


def test_a_webhooks_secret_is_printed_once(start_server):
    env = os.environ | start_server(caller_allow="127.0.0.1:1").env
    secret = output("webhook", "create", "http://127.0.0.1:1/", "--type", "volume", env=env)
    assert re.fullmatch(r"whsec_\S+\n", secret)
    [[webhook_id, *rest]] = rows(output("webhook", "list", env=env))[1:]
    assert rest == ["http://127.0.0.1:1/", "volume", "waiting"]
    assert output("webhook", "delete", webhook_id, env=env) == f"{webhook_id}\n"
    assert "there is no webhook" in complaint(sandlot("webhook", "delete", webhook_id, env=env))
