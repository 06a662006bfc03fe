"""With no policy, any TCP program works, and nothing reaches the host or a private address."""

import time

import pytest

from tests.harness import eventually
from tests.network import world as w
from tests.network.guest import curl, dial, hold, logged, python

MIB = 1 << 20


@pytest.fixture(scope="module")
def settings():
    return {"max_connections": 20}


@pytest.fixture
def sandbox(create):
    return create()


def test_programs_trust_what_the_host_trusts_and_nothing_else(sandbox):
    fetches = [
        "curl -sS https://site.test",
        "sudo curl -sS https://site.test",
        "python -c 'import urllib.request as r; print(r.urlopen(\"https://site.test\").read().decode())'",
        "python -c 'from pip._vendor import requests; print(requests.get(\"https://site.test\").text)'",
        "node -e 'fetch(\"https://site.test\").then(r => r.text()).then(console.log)'",
        "sudo update-ca-certificates >/dev/null; curl -sS https://site.test",
    ]
    assert [sandbox.commands.run(each).stdout.strip() for each in fetches] == [w.SITE] * 6
    assert sandbox.commands.run("git ls-remote https://site.test/r").stderr == ""
    assert (
        "certificate"
        in sandbox.commands.run("! git ls-remote https://bad-certificate.test/r").stderr
    )
    assert curl(sandbox, "https://bad-certificate.test") == 60


def test_a_server_may_speak_first_and_go_on_after_a_half_close(sandbox):
    program = f"""
s = socket.create_connection(("site.test", {w.ECHO})); first = s.recv(6)
s.sendall(b"there"); s.shutdown(socket.SHUT_WR)
print((first + s.makefile("rb").read()).decode())"""
    assert python(sandbox, program) == "hello there goodbye"
    entry = logged(sandbox, port=w.ECHO)
    assert (entry.name, entry.address, entry.verdict) == ("site.test", w.SITE, "allowed")
    assert (entry.bytes_sent, entry.bytes_received) == (5, 19)


def test_much_data_both_ways_at_once_arrives_intact(sandbox):
    program = f"""
import os, threading
s, data = socket.create_connection(("site.test", {w.ECHO})), os.urandom(40 << 20)
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
print(s.makefile("rb").read() == b"hello " + data + b" goodbye")"""
    assert python(sandbox, program) == "True"


def test_a_reader_that_stalls_holds_up_the_sender_and_then_goes_on(sandbox):
    program = f"s = socket.create_connection(('site.test', {w.SOURCE})); print(); input()\n"
    program += "print(len(s.makefile('rb').read(100 << 20)))"
    handle = python(sandbox, program, background=True, stdin=True)
    next(iter(handle))
    time.sleep(1)
    assert 0 < sandbox.get_egress_log()[-1].bytes_received < 8 * MIB
    handle.send_stdin("\n")
    assert int(handle.wait().stdout) == 100 * MIB


def test_dns_answers_over_udp_and_by_tcp_when_that_is_too_small(sandbox):
    program = r"""
query = b"\0\7\1\0\0\1\0\0\0\0\0\0\4site\4test\0\0\x10\0\1"  # TXT
server = open("/etc/resolv.conf").read().split()[1], 53
udp = socket.socket(type=socket.SOCK_DGRAM); udp.sendto(query, server)
tcp = socket.create_connection(server); tcp.sendall(len(query).to_bytes(2) + query)
print("truncated" if udp.recv(999)[2] & 2 else "whole",
      tcp.recv(9999)[2 + 7], socket.gethostbyname("Site.Test."))"""
    assert python(sandbox, program) == f"truncated 8 {w.SITE}"
    assert dial(sandbox, "nothing.test", 80) == "gaierror"
    assert logged(sandbox, name="nothing.test").reason == "the name does not exist"


def test_what_is_not_carried_fails_at_once(sandbox):
    program = f"""
try: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("{w.SITE}", 123))
except OSError as error: print(type(error).__name__)
print(socket.socket(socket.AF_INET6).connect_ex(("2001:2::1", 80)))"""
    assert python(sandbox, program).split() == ["PermissionError", "101"]
    assert "UDP is not carried" in logged(sandbox, protocol="udp").reason
    assert dial(sandbox, w.SITE, 81) == "ConnectionResetError"
    assert logged(sandbox, port=81).reason == "connection refused"


def test_the_host_and_private_addresses_are_out_of_reach(world, server, sandbox):
    world.listen(7777, lambda connection, peer: connection.sendall(b"host!"))
    for target in (w.PRIVATE, "private.site.test", w.LINK_LOCAL):
        assert dial(sandbox, target, w.ECHO) == "ConnectionRefusedError"
    assert (
        "private address, and the server's guest_allow" in logged(sandbox, address=w.PRIVATE).reason
    )
    for target in (w.HOST, w.HOST_SECONDARY, "host.site.test"):
        assert dial(sandbox, target, 7777) == "ConnectionResetError"
    assert "the host's own" in logged(sandbox, address=w.HOST_SECONDARY).reason
    for port in (7777, server.port):
        for target in ("127.0.0.1", "host.sandlot.internal"):
            assert dial(sandbox, target, port) == "ConnectionRefusedError"
    assert dial(sandbox, "127.0.0.1", 49981) == "ConnectionResetError"  # the relay itself
    assert {port for _, port in world.connections} <= {53}


def test_its_own_address_leads_to_itself_and_not_to_a_neighbour(create):
    one, other = create(), create()
    python(one, "socket.create_server(('', 8000)).accept()[0].sendall(b'mine')", background=True)
    address = one.commands.run("ip -o -4 addr show scope global").stdout.split()[3].split("/")[0]
    eventually(lambda: ":8000" in one.commands.run("ss -ltn").stdout)
    assert (dial(other, address, 8000), dial(one, address, 8000)) == (
        "ConnectionRefusedError",
        "mine",
    )


def test_connections_are_capped_for_each_sandbox(create):
    greedy, neighbour = create(), create()
    program = f"""
held = [socket.create_connection(("{w.SITE}", {w.ECHO})) for _ in range(20)]
print(sum(each.recv(6) == b"hello " for each in held)); input()"""
    handle = python(greedy, program, background=True, stdin=True)
    assert next(iter(handle))[0].startswith("20")
    assert dial(greedy, w.SITE, w.ECHO) == "ConnectionResetError"
    assert "20 connections open (max_connections)" in logged(greedy, verdict="denied").reason
    assert dial(neighbour, w.SITE, w.ECHO) == "hello"
    handle.kill()
    eventually(lambda: dial(greedy, w.SITE, w.ECHO) == "hello")


def test_the_log_is_bounded_and_noise_does_no_harm(sandbox):
    program = """
import random
random.seed(0)
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.connect((open("/etc/resolv.conf").read().split()[1], 53))
for n in range(1100):
    query = b"\\0\\7\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\5n%04d\\4test\\0\\0\\1\\0\\1" % n
    if n % 4 == 0:
        udp.send(bytes(each if random.random() < 0.9 else random.randrange(256)
                       for each in b"\\1" + query[1:]))
    udp.send(query)
    while udp.recv(999)[:2] != b"\\0\\7": pass"""
    python(sandbox, program)
    assert len(sandbox.get_egress_log()) == 1000
    assert curl(sandbox, "site.test") == w.SITE


def test_a_crash_resets_connections_and_the_next_server_keeps_each_policy(server, create):
    free, bound = create(), create(network={"deny_out": [w.OTHER]})
    state = hold(free, w.SITE, w.ECHO)
    # While no server runs, this takes the relay's port, and tries to get out.
    squat = f"""
import time
def take():
    try: return socket.create_server(("127.0.0.1", 49981))
    except OSError: time.sleep(0.01)
print("trying")
while not (taken := take()): pass
print(socket.socket().connect_ex(("{w.OTHER}", {w.ECHO}))); input()"""
    squatter = iter(python(bound, squat, background=True, stdin=True))
    next(squatter)
    server.crash()
    server.start()

    assert state() == "reset"
    assert any("111" in text for text, _, _ in squatter)
    assert [curl(free, "https://other.test"), curl(bound, "https://site.test")] == [w.OTHER, w.SITE]
    assert dial(bound, w.OTHER, w.ECHO) == "ConnectionRefusedError"
