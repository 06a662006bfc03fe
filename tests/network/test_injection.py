"""Secrets reach the hosts that have a rule, and nothing else."""

import base64
import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

from sandlot import Secret
from tests.network import world as w
from tests.network.guest import curl, hold, logged, python


def rule(**headers):
    return [{"transform": {"headers": headers}}]


@pytest.fixture
def value():
    return "sk-" + os.urandom(16).hex()


@pytest.fixture
def secret(client, value):
    return client.Secret.create("key-" + os.urandom(4).hex(), value)


@pytest.fixture
def sandbox(create, secret):
    bearer = rule(Authorization=f"Bearer {Secret.fill(secret)}")
    rules = {"site.test": bearer, "bad-certificate.test": bearer}
    return create(network={"rules": rules}, envs={"KEY": Secret.fill(secret)})


def received(world, header="authorization"):
    return [each.headers.get_all(header) for each in world.requests]


def memory_of(server, sandbox):
    """Of every process in the sandbox."""
    for group in server.cgroups():
        for pid in (group / f"{sandbox.sandbox_id}-1/cgroup.procs").read_text().split():
            with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                maps = Path(f"/proc/{pid}/maps").read_text()
                for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.MULTILINE):
                    with suppress(OSError):
                        yield os.pread(
                            memory.fileno(), int(end, 16) - int(start, 16), int(start, 16)
                        )
        return


def test_the_host_gets_the_secret_and_it_is_nowhere_else(world, server, sandbox, secret, value):
    program = """
import urllib.request as r; held = "only in its heap".upper()
print(r.urlopen(r.Request("https://site.test", headers={"authorization": "mine"})).status)
input()"""
    next(iter(waiting := python(sandbox, program, background=True, stdin=True)))
    assert curl(sandbox, "-v --stderr trace https://site.test") == w.SITE
    assert received(world) == [[f"Bearer {value}"]] * 2

    sandbox.commands.run("env > variables; sync")
    places = [*memory_of(server, sandbox), server.log.read_bytes()]
    places += [repr((sandbox.get_egress_log(), sandbox.get_logs(), sandbox.get_info())).encode()]
    places += [path.read_bytes() for path in server.data_dir.glob("state/*")]
    places += [
        sandbox.files.read(each.path, "bytes")
        for each in sandbox.files.changes()
        if each.type.value == "file"
    ]
    everything = b"".join(places)
    assert secret.placeholder.encode() in everything  # the search does see the guest
    assert b"ONLY IN ITS HEAP" in everything
    assert value.encode() not in everything
    waiting.kill()


def test_an_update_takes_effect_on_the_next_request_of_a_connection(
    world, client, sandbox, secret, value
):
    program = """
import http.client
connection = http.client.HTTPSConnection("site.test")
while True:
    connection.request("GET", "/"); reply = connection.getresponse()
    print(reply.status, reply.read()); input()"""
    handle = python(sandbox, program, background=True, stdin=True)
    lines = (text for text, _, _ in handle if "'" in text)
    next(lines)
    client.Secret.update(secret.name, "second")
    handle.send_stdin("\n")
    next(lines)
    client.Secret.destroy(secret.name)
    handle.send_stdin("\n")
    assert "stands for no secret" in next(lines)
    assert received(world) == [[f"Bearer {value}"], ["Bearer second"]]
    assert world.connections.count((w.SITE, 443)) == 1


def test_a_mismatched_host_or_a_bad_certificate_gets_no_request(world, sandbox):
    for trick in (
        "-H 'Host: other.test'",
        "-H 'Host: site.test:8443'",
        "-X TRACE",
        "--request-target https://other.test/",
    ):
        assert curl(sandbox, f"{trick} -o /dev/null -w %{{http_code}} https://site.test") == "403"
    assert "certificate is not trusted" in curl(sandbox, "-k https://bad-certificate.test")
    assert logged(sandbox, name="bad-certificate.test").verdict == "failed"
    assert world.requests == []


def test_a_redirect_plain_http_and_another_sni_get_no_secret(world, sandbox, value):
    key = '-H "X-Key: $KEY"'
    fetches = [
        "-L https://site.test/to/https://other.test",
        "http://site.test",
        "-H 'Host: site.test' https://other.test",
    ]
    sandbox.commands.run("; ".join(f"curl -sS {key} {each}" for each in fetches))
    carried = [value in str(each.headers) for each in world.requests]
    assert carried == [True, False, False, False]


def test_a_forged_address_does_not_divert_the_secret(world, sandbox):
    assert curl(sandbox, f"--resolve site.test:443:{w.OTHER} https://site.test") == w.SITE


def test_only_hosts_with_a_rule_are_intercepted(world, sandbox):
    sandbox.files.write("real.pem", world.authority.certificate)
    pinned = "--cacert real.pem --capath /nonexistent"
    assert [
        curl(sandbox, f"{pinned} https://{name}") for name in ("api.site.test", "site.test")
    ] == [w.SITE, 60]
    assert "did not accept Sandlot's certificate" in logged(sandbox, verdict="failed").reason


def test_placeholders_that_the_guest_sends_are_filled_only_if_it_was_given_them(
    world, client, sandbox, value
):
    sandbox.update_network({"rules": {"site.test": [{}]}})
    other = client.Secret.create("another", "not yours")
    random = client.Secret.create("random", "by capability", randomized_placeholder=True)
    sandbox.commands.run('curl -sS -H "X-Key: <$KEY>" -u "me:$KEY" https://site.test')
    assert curl(sandbox, f"-H 'X-Key: {random.placeholder}' https://site.test") == w.SITE
    assert received(world, "x-key") == [[f"<{value}>"], ["by capability"]]
    assert received(world)[0] == ["Basic " + base64.b64encode(f"me:{value}".encode()).decode()]

    for guess in (other.placeholder, Secret.fill("random"), random.placeholder[:-5] + "0000}"):
        assert "did not send this request" in curl(
            sandbox, f"-H 'X-Key: {guess}' https://site.test"
        )
    assert len(world.requests) == 2


def test_the_most_exact_rule_applies_alone_and_grants_no_access(world, create):
    rules = {"*.test": rule(A="1"), "*.site.test": rule(B="2"), "api.site.test": rule(C="3")}
    sandbox = create(
        network={
            "rules": rules,
            "allow_out": ["*.site.test", "site.test"],
            "deny_out": ["0.0.0.0/0"],
        }
    )
    curl(sandbox, "https://site.test https://deep.api.site.test https://api.site.test")
    assert [[name for name in "ABC" if name in each.headers] for each in world.requests] == [
        ["A"],
        ["B"],
        ["C"],
    ]
    assert curl(sandbox, f"--resolve other.test:443:{w.OTHER} https://other.test") == 35


def test_an_unknown_or_unfit_secret_fails_closed(world, client, create):
    client.Secret.create("unfit", "a\r\nX-Smuggled: b")
    rules = {
        "site.test": rule(A=Secret.fill("unknown")),
        "other.test": rule(A=Secret.fill("unfit")),
    }
    sandbox = create(network={"rules": rules})
    assert "stands for no secret" in curl(sandbox, "https://site.test")
    assert "line break" in (refusal := curl(sandbox, "https://other.test"))
    assert ("Smuggled" in refusal, world.connections) == (False, [])


def test_bodies_upgrades_and_a_server_that_hangs_up_pass_through(world, sandbox, value):
    sandbox.commands.run("head -c 20M /dev/urandom > big")
    assert curl(sandbox, "--data-binary @big https://site.test") == w.SITE
    assert world.requests[0].body == sandbox.files.read("big", "bytes")
    program = """
import time
s = socket.create_connection(("site.test", 443))
s = ssl.create_default_context().wrap_socket(s, server_hostname="site.test")
s.sendall(b"GET /then-hang-up HTTP/1.1\\r\\nhost: site.test\\r\\n\\r\\n"); time.sleep(0.3)
s.sendall(b"GET /upgrade HTTP/1.1\\r\\nhost: site.test\\r\\n"
          b"upgrade: echo\\r\\nconnection: upgrade\\r\\n\\r\\nthere\\n")
print(s.makefile().read().split("\\n\\n")[-1])"""
    assert python(sandbox, program) == "hello there"
    assert received(world) == [[f"Bearer {value}"]] * 3


def test_a_new_rule_cuts_a_connection_that_would_escape_it_and_outlasts_a_restart(
    world, server, create, secret, value
):
    sandbox = create()
    program = """
s = socket.create_connection(("site.test", 443))
s = ssl.create_default_context().wrap_socket(s, server_hostname="site.test")
print("up")
try: s.recv(1)
except OSError: pass"""
    next(iter(idle := python(sandbox, program, background=True)))
    unaffected = hold(sandbox, "site.test", w.ECHO)
    sandbox.update_network({"rules": {"site.test": rule(Authorization=Secret.fill(secret))}})
    assert (idle.wait().exit_code, unaffected()) == (0, "open")
    server.stop()
    server.start()
    assert (curl(sandbox, "https://site.test"), received(world)) == (w.SITE, [[value]])


def test_a_guest_cannot_put_a_secret_in_a_header_that_may_be_echoed(world, create, sandbox, secret):
    for header in ("Origin", "X-Request-Id", "Idempotency-Key"):
        answer = curl(sandbox, f"-H '{header}: {secret.placeholder}' https://site.test")
        assert "not a header for credentials" in answer
    only_by_rule = create(network={"rules": {"site.test": rule(Anything=secret.placeholder)}})
    answer = curl(only_by_rule, f"-H 'X-Key: {secret.placeholder}' https://site.test")
    assert "not in the sandbox's variables" in answer
    assert world.requests == []
