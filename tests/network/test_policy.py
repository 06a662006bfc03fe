"""A sandbox's own policy."""

import os
from pathlib import Path

import pytest

from sandlot import ALL_TRAFFIC
from tests.network import world as w
from tests.network.guest import curl, dial, hold, logged, python

REFUSED = "ConnectionRefusedError"
GET = b"GET / HTTP/1.1\r\nhost: site.test\r\n\r\n"


def only(*allowed):
    return {"allow_out": list(allowed), "deny_out": [ALL_TRAFFIC]}


def looked_up(world):
    return {name for name, _ in world.queries}


@pytest.mark.parametrize(
    "off",
    [
        {"allow_internet_access": False},
        {"network": only()},
        {"network": {"deny_out": ["0.0.0.0/1", "128.0.0.0/1"]}},
    ],
)
def test_with_the_internet_off_no_connection_or_query_leaves(world, create, off):
    sandbox = create(**off)
    assert dial(sandbox, "site.test", 80) == "gaierror"
    assert [dial(sandbox, w.SITE, port) for port in (80, w.ECHO)] == [REFUSED] * 2
    assert dial(sandbox, w.RESOLVER, 53) == REFUSED
    assert (world.queries, world.connections) == ([], [])
    assert logged(sandbox, name="site.test").verdict == logged(sandbox, port=80).verdict == "denied"


def test_allow_beats_deny_by_range(create):
    sandbox = create(network={"deny_out": ["198.18.0.0/15"], "allow_out": [w.OTHER]})
    assert [dial(sandbox, each, w.ECHO) for each in ("other.test", "site.test")] == [
        "hello",
        REFUSED,
    ]
    entry = logged(sandbox, verdict="denied")
    assert (entry.name, entry.reason) == ("site.test", "denyOut covers it, and allowOut does not")


def test_a_sandbox_cannot_allow_itself_a_private_address_or_the_host(world, create):
    sandbox = create(network=only(w.PRIVATE, w.HOST, "*.site.test"))
    assert dial(sandbox, w.PRIVATE, w.ECHO) == REFUSED
    for target in (w.PRIVATE, w.HOST, "private.site.test", "host.site.test"):
        assert curl(sandbox, target) in (52, 55, 56, 7)
    assert "guest_allow" in logged(sandbox, name="private.site.test", protocol="tcp").reason
    assert world.connections == []


def test_domains_and_wildcards_and_only_those_are_looked_up(world, create):
    sandbox = create(network=only("*.SITE.test", "other.test"))
    allowed = {"api.site.test": w.SITE, "deep.api.site.test": w.SITE, "other.test": w.OTHER}
    for name, address in allowed.items():
        assert curl(sandbox, f"http://{name}") == curl(sandbox, f"https://{name}") == address
    assert [curl(sandbox, name) for name in ("site.test", "a.other.test", "xsite.test")] == [6] * 3
    assert looked_up(world) == allowed.keys()
    assert dial(sandbox, "other.test", w.ECHO) == REFUSED
    assert "only on ports 80 and 443" in logged(sandbox, port=w.ECHO).reason


def test_a_forged_name_reaches_no_other_address_and_is_not_looked_up(world, create):
    sandbox = create(network=only("site.test"))
    assert curl(sandbox, f"--resolve site.test:443:{w.OTHER} https://site.test") == w.SITE
    assert curl(sandbox, f"-H 'Host: site.test' http://{w.OTHER}") == w.SITE
    assert curl(sandbox, f"--resolve other.test:443:{w.SITE} https://other.test") == 35
    assert isinstance(curl(sandbox, f"-k https://{w.SITE}"), int)
    assert isinstance(curl(sandbox, f"-H 'Host: other.test' http://{w.SITE}"), int)
    assert ({address for address, _ in world.connections}, looked_up(world)) == (
        {w.SITE},
        {"site.test"},
    )
    assert logged(sandbox, name="other.test", port=443).verdict == "denied"


def test_a_hello_that_comes_in_pieces_is_still_read(create):
    program = """
import time
incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
tls = ssl.create_default_context()
try: tls.wrap_bio(incoming, outgoing, server_hostname="site.test").do_handshake()
except ssl.SSLWantReadError: hello = outgoing.read()
s = socket.create_connection(("site.test", 443)); s.setsockopt(6, socket.TCP_NODELAY, 1)
for piece in (hello[:3], hello[3:100], hello[100:]):
    s.sendall(piece); time.sleep(0.05)
print(s.recv(1)[0])"""
    assert python(create(network=only("site.test")), program) == "22"  # a handshake record


def test_an_update_cuts_what_it_forbids_and_only_that(create):
    sandbox = create()
    site, other = hold(sandbox, w.SITE, w.ECHO), hold(sandbox, w.OTHER, w.ECHO)
    sandbox.update_network({"deny_out": [w.OTHER]})
    assert (site(), other()) == ("open", "reset")
    assert "it was cut" in logged(sandbox, address=w.OTHER).reason
    assert dial(sandbox, w.OTHER, w.ECHO) == REFUSED

    sandbox.update_network(only("site.test"))
    kept, cut = (hold(sandbox, "site.test", 80, GET) for _ in range(2))
    sandbox.update_network(only("site.test", "other.test"))
    assert kept() == "open"
    sandbox.update_network({"allow_internet_access": False})
    assert (cut(), curl(sandbox, "site.test")) == ("reset", 6)
    sandbox.update_network({})
    assert dial(sandbox, "other.test", w.ECHO) == "hello"


def test_dns_servers_take_the_place_of_the_hosts_resolver(world, create):
    sandbox = create(network=only("site.test") | {"dns_servers": [w.OTHER_RESOLVER]})
    assert [curl(sandbox, name) for name in ("site.test", "other.test")] == [w.SITE, 6]
    assert set(world.queries) == {("site.test", w.OTHER_RESOLVER)}
    sandbox.update_network(only("site.test") | {"dns_servers": []})
    assert curl(sandbox, "site.test") == 6


def test_the_longest_list_holds_to_the_address(create):
    scattered = [f"{n % 200 + 11}.{n // 2}.{n % 256}.7" for n in range(511)]
    sandbox = create(network={"allow_out": [*scattered, w.SITE], "deny_out": ["0.0.0.0/0"]})
    assert dial(sandbox, w.SITE, w.ECHO) == "hello"
    assert dial(sandbox, w.OTHER, w.ECHO) == "ConnectionRefusedError"


def test_rules_load_in_a_busy_server_and_after_their_loader_is_killed(server, create):
    def loaders():
        threads = Path(f"/proc/{server.process.pid}/task").glob("*/children")
        children = [int(pid) for each in threads for pid in each.read_text().split()]
        return [pid for pid in children if b"nftables" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    sandbox = create()
    program = f"""
import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
held = [socket.create_connection(({w.SITE!r}, {w.ECHO})) for _ in range(600)]
[each.recv(6) for each in held]; print("up"); input()"""
    next(iter(python(sandbox, program, background=True, stdin=True)))
    assert len([*Path(f"/proc/{server.process.pid}/fd").iterdir()]) > 1024
    (loader,) = loaders()
    os.kill(loader, 9)
    sandbox.update_network({"deny_out": [w.OTHER]})
    assert dial(sandbox, w.OTHER, w.ECHO) == "ConnectionRefusedError"
