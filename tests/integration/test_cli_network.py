"""`sandlot secret`, and the network's flags. Sandboxes here try only what is denied them."""

import io
import json
import os
import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from sandlot import ALL_TRAFFIC, Sandbox, SandboxEgressEntry, Secret
from sandlot.cli import hidden, policy
from sandlot.cli.errors import Failure
from sandlot.cli.sandbox import network
from tests.integration.cli_support import complaint, in_terminal, output, sandlot, started


def test_a_secret_is_set_shown_and_removed(server):
    assert output("secret", "set", "Cli", "-m", "a=b", input="hush\n") == "${e2b.secrets.cli}\n"
    output("secret", "set", "cli", "--from-env", "V", env=os.environ | {"V": "hush"})
    assert "cannot become" in complaint(sandlot("secret", "set", "cli", "--randomized", input="x"))
    found = json.loads(output("secret", "info", "cli", "--json"))
    assert (found["version"], found["metadata"]) == (2, {"a": "b"})
    assert output("secret", "list").splitlines()[1].split()[:2] == ["cli", "2"]
    removal = sandlot("secret", "rm", "nothing", "cli")
    assert (removal.returncode, removal.stdout, Secret.exists("cli")) == (1, "cli\n", False)


def test_a_typed_value_is_hidden_and_an_update_prints_the_same_placeholder(server):
    first = output("secret", "set", "typed", "--randomized", input="one").strip()
    with in_terminal("secret", "set", "typed") as terminal:
        terminal.expect("Value: ")
        terminal.type("hush\n")
        assert "hush" not in terminal.expect(first)
    assert ".v2." in first
    assert Secret.destroy("typed")


@pytest.mark.parametrize(
    ("words", "status"),
    [("a hush", 2), ("a=hush", 2), ("a --hush", 2), ("a --from-env hush", 1), ("a", 1)],
)
def test_a_value_is_never_an_argument_nor_repeated(words, status):
    assert "hush" not in complaint(sandlot("secret", "set", *words.split()), status)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_piped_value_loses_only_its_last_line_break(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(" é\nb\r\n".encode(encoding))))
    assert hidden.read("value", None, "--from-env") == " é\nb"


@pytest.mark.parametrize(
    "flags",
    [
        *({"header": [each]} for each in ("A: hush=", "a.test=hush", "=A: hush", "a.test=: hush")),
        *({"egress_proxy": each} for each in ("", "u:hush@a", "http://u:hush@a:1", "u:hush/@a:1")),
        {"allow": ["198.18.0.0/16"], "deny": ["198.18.0.1"]},
    ],
)
def test_a_wrong_flag_is_refused_and_not_quoted(flags):
    with pytest.raises(Failure) as failure:
        policy.egress(flags)
    assert "hush" not in str(failure.value)


def test_a_policy_is_set_at_create_shown_replaced_and_cleared(server):
    flags = [
        "--allow=a.test",
        "--header=a.test=A: hush=:",
        "--header=A.test=B:c",
        "--header=b.test",
    ]
    flags += ["--egress-proxy=socks5+tls://u%40x:hush@198.18.0.1:1080", "--private"]
    with Sandbox.connect(output("sandbox", "create", *flags).strip()) as box:
        ingress = {"allow_public_traffic": False, "expose_localhost_ports": True}
        assert box.get_info().network == ingress | {
            "allow_out": ["a.test"],
            "deny_out": [ALL_TRAFFIC],
            "rules": {
                "a.test": [{"transform": {"headers": {"A": "hush=:", "B": "c"}}}],
                "b.test": [{"transform": {"headers": {}}}],
            },
            "egress_proxy": {"address": "198.18.0.1:1080", "username": "u@x", "tls": {}},
        }
        command = ("sandbox", "network", box.sandbox_id)
        shown = output(*command)
        assert ("a.test sets A, B" in shown, "private" in shown, "hush" in shown) == (1, 1, 0)
        changed = json.loads(output(*command, "--no-internet", "--deny=198.18.0.1", "--json"))
        assert changed == ingress | {"allow_internet_access": False, "deny_out": ["198.18.0.1"]}
        complaint(sandlot(*command, "--open", "--no-internet"), 2)
        assert output(*command, "--open").split() == ["Internet", "on", "Ports", "private"]


def test_run_gives_its_sandbox_the_policy(server):
    flags = ("--no-internet", "--allow=a.test", "--env=KEY=${e2b.secrets.key}")
    with started("run", *flags, "sh", "-c", "echo; sleep 60") as process:
        process.stdout.readline()
        [sandbox_id] = server.running()
        info = Sandbox.get_info(sandbox_id)
        with Sandbox.connect(sandbox_id) as box:  # its own variables decide what may be filled
            assert box.commands.run("printenv KEY").stdout == "${e2b.secrets.key}\n"
    assert (info.allow_internet_access, info.network["allow_out"]) == (False, ["a.test"])
    assert "--deny takes addresses" in complaint(sandlot("run", "--deny=a.test", "true"), 125)


def test_the_egress_log_is_shown_and_followed_until_the_sandbox_ends(server):
    with Sandbox.create(allow_internet_access=False) as box:
        box.commands.run("getent hosts first.test.; true")
        assert "internet access is off" in output("sandbox", "egress", box.sandbox_id)
        with started("sandbox", "egress", box.sandbox_id, "--follow", "--json") as process:
            assert json.loads(process.stdout.readline())["name"] == "first.test"
            box.commands.run("getent hosts second.test.; true")
            assert json.loads(process.stdout.readline())["name"] == "second.test"
            box.kill()
            assert (process.wait(10), process.stdout.read()) == (0, b"")


@pytest.mark.parametrize("mode", [{}, {"as_json": True}, {"follow": True}])
def test_a_guests_text_cannot_act_on_the_terminal(monkeypatch, capsys, mode):
    entry = SandboxEgressEntry(datetime.now(UTC), "dns", "", None, None, "denied", "", 0, 0, False)
    entries = [replace(entry, name="\x1b[2J\x9b[red]", reason="\x1b]0;x\a\n")]
    monkeypatch.setattr(Sandbox, "get_egress_log", lambda _: entries)
    monkeypatch.setattr(network, "_news", lambda _: entries)
    network.egress("box", **mode)
    *_, line = capsys.readouterr().out.splitlines()
    assert line.isprintable()
    assert "[red]" in line
