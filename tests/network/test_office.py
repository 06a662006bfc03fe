"""The operator's allow-list and upstream proxy, and a sandbox's SOCKS5 proxy."""

import subprocess

import pytest

import sandlot
from tests.network import world as w
from tests.network.guest import curl, dial, hold, logged, python

SOCKS = {"address": "proxy.test:1080", "username": "me", "password": "secret"}


@pytest.fixture(scope="module")
def proxies(world):
    world.run_far(f"microsocks -i {w.PROXY} -b {w.PROXY} -p 1080 -u me -P secret", 1080)
    (world.folder / "tinyproxy.conf").write_text(
        f"Port 3128\nListen {w.PROXY}\nBind {w.PROXY}\nBasicAuth me secret\n"
        f"ConnectPort 443\nConnectPort {w.ECHO}\nConnectPort 1080\n"
    )
    world.run_far("tinyproxy -d -c tinyproxy.conf", 3128)
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    certify += " -addext subjectAltName=DNS:socks.test -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=world.folder, check=True, capture_output=True)
    listen = "OPENSSL-LISTEN:1443,fork,cert=cert.pem,key=key.pem,verify=0"
    world.run_far(f"socat {listen} TCP:{w.PROXY}:1080", 1443)


@pytest.fixture(scope="module")
def settings(proxies):
    return {"guest_allow": f"{w.PRIVATE}:{w.ECHO}, 127.0.0.1:7777, 127.0.0.1:80, 198.18.0.0/24"}


def peers(world):
    return {each.peer for each in world.requests}


def test_one_private_port_and_one_on_the_hosts_loopback_can_be_allowed(world, create):
    for port in (7777, 7778):
        world.listen(port, lambda connection, peer: connection.sendall(b"host!"))
    sandbox = create()
    assert dial(sandbox, "private.site.test", w.ECHO) == "hello"
    assert dial(sandbox, "host.sandlot.internal", 7777) == "host!"
    # The last is in an allowed range, but is the host's own.
    for target in [(w.PRIVATE, 80), ("host.sandlot.internal", 7778), (w.HOST, 7777)]:
        assert dial(sandbox, *target) == "ConnectionResetError"
    offline = create(allow_internet_access=False)
    for target in [(w.PRIVATE, w.ECHO), ("host.sandlot.internal", 7777)]:
        assert dial(offline, *target) == "ConnectionRefusedError"


def test_what_guests_may_reach_is_not_what_callers_may_name(world, create):
    for network in [
        {"egress_proxy": {"address": f"{w.PRIVATE}:{w.ECHO}"}},
        {"egress_proxy": {"address": "127.0.0.1:7777"}},
        {"dns_servers": [w.PRIVATE]},
    ]:
        with pytest.raises(sandlot.InvalidArgumentException, match="caller_allow"):
            create(network=network)
    sandbox = create(network={"egress_proxy": {"address": f"private.site.test:{w.ECHO}"}})
    assert dial(sandbox, w.SITE, w.ECHO) == "ConnectionResetError"
    assert "caller_allow" in logged(sandbox, verdict="denied").reason
    assert world.connections == []


@pytest.mark.parametrize("tls", [False, True])
def test_a_socks_proxy_carries_what_the_policy_allows(world, create, tls):
    secured = {"server_name": "socks.test", "ca_cert": (world.folder / "cert.pem").read_text()}
    proxy = SOCKS | ({"address": f"{w.PROXY}:1443", "tls": secured} if tls else {})
    allowed = [w.ONLY_FOR_PROXIES, w.SITE]
    sandbox = create(
        network={"egress_proxy": proxy, "allow_out": allowed, "deny_out": ["0.0.0.0/0"]}
    )
    assert curl(sandbox, f"https://{w.ONLY_FOR_PROXIES}") == w.OTHER
    assert (curl(sandbox, w.SITE), dial(sandbox, w.SITE, w.ECHO)) == (w.SITE, "hello")
    assert isinstance(curl(sandbox, w.OTHER), int)
    assert (peers(world), len(world.requests)) == ({w.PROXY}, 2)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"password": "wrong"}, "another name or password"),
        ({"address": "proxy.test:1081"}, "connection refused"),
        ({"address": "proxy.test:1443", "tls": True}, "not trusted"),
    ],
)
def test_a_socks_proxy_that_fails_is_not_bypassed(world, create, fault, reason):
    sandbox = create()
    direct = hold(sandbox, w.SITE, w.ECHO)
    sandbox.update_network({"egress_proxy": SOCKS | fault})
    assert direct() == "reset"
    assert isinstance(curl(sandbox, "site.test"), int)
    assert reason in logged(sandbox, verdict="failed").reason
    assert world.requests == []


def test_an_upstream_proxy_carries_everything_but_what_bypasses_it(world, create):
    upstream = {
        "upstream_proxy": f"http://me:secret@{w.PROXY}:3128",
        "upstream_bypass": "api.site.test",
    }
    with world.server(pool_size=0, guest_allow="10.99.0.0/16", **upstream) as server:
        sandbox = sandlot.Sandbox.create(**server.options)
        for scheme in ("http", "https"):  # the proxy does not tunnel to port 80
            both = f"{scheme}://site.test/1 {scheme}://site.test/2 {scheme}://{w.ONLY_FOR_PROXIES}"
            assert curl(sandbox, both) == w.SITE * 2 + w.OTHER
        assert dial(sandbox, w.ONLY_FOR_PROXIES, w.ECHO) == "hello"
        assert peers(world) == {w.PROXY}
        assert not any("proxy-authorization" in each.headers for each in world.requests)

        world.requests.clear()
        assert curl(sandbox, "https://api.site.test private.site.test") == w.SITE + w.PRIVATE
        assert peers(world) == {w.HOST}

        # The proxy could pick this name's other address, which is the host's.
        program = f"""socket.gethostbyname("mixed.test")
print(socket.create_connection(({w.SITE!r}, {w.ECHO})).recv(6))"""
        world.queries.clear()
        assert python(sandbox, program) == "b'hello '"
        assert world.queries.count(("mixed.test", w.RESOLVER)) == 1
        assert "the upstream proxy answered with status 407" in curl(
            sandbox, "site.test/status/407"
        )

        sandbox.update_network({"dns_servers": [w.OTHER_RESOLVER]})
        assert curl(sandbox, f"https://{w.ONLY_FOR_PROXIES}") == 6

        sandbox.update_network({"allow_out": ["site.test"], "deny_out": ["0.0.0.0/0"]})
        forged = f"site.test --next -H 'Host: {w.ONLY_FOR_PROXIES}' site.test"
        assert "its Host header is not site.test" in curl(sandbox, forged)
        assert "secret" not in server.log.read_text()


def test_the_hosts_name_can_be_allowed_as_a_domain(world, create):
    world.listen(80, world._web, "127.0.0.1")
    sandbox = create(network={"allow_out": ["host.sandlot.internal"], "deny_out": ["0.0.0.0/0"]})
    assert curl(sandbox, "host.sandlot.internal") == "127.0.0.1"


def test_an_answer_outlasts_a_half_close_through_a_tls_proxy(world, create):
    secured = {"server_name": "socks.test", "ca_cert": (world.folder / "cert.pem").read_text()}
    sandbox = create(
        network={"egress_proxy": SOCKS | {"address": f"{w.PROXY}:1443", "tls": secured}}
    )
    program = f"""
s = socket.create_connection(("site.test", {w.ECHO})); s.sendall(b"there")
s.shutdown(socket.SHUT_WR); print(s.makefile("rb").read(11))"""
    assert python(sandbox, program) == "b'hello there'"
