"""The verdicts on addresses and names. Nothing here sends a packet."""

import ssl
from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandlot.server.egress import domains, sniff
from sandlot.server.egress.addresses import RESERVED, Guard
from sandlot.server.egress.policy import Policy
from sandlot.server.network import EgressPolicy

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)
NOBODY = Guard((), "guest_allow")
ranges = st.builds(
    lambda n, bits: str(IPv4Network((n << 28, bits), False)), st.integers(0, 15), st.integers(0, 4)
)


def screened(screen, address):
    ends = [[IPv4Address(end) for end in each.split("-")] for each in screen.refused]
    return any(each[0] <= address <= each[-1] for each in ends)


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 0.1.2.3 127.0.0.1 127.255.255.254 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
    100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255
    """.split(),  # noqa: SIM905
)
def test_loopback_private_and_link_local_ranges_are_refused_whatever_the_sandbox_allows(address):
    assert "guest_allow" in NOBODY.refusal(IPv4Address(address), 80)
    screen = Policy(EgressPolicy(allow=(address,)), True, NOBODY, proxied=False).screen
    assert screened(screen, IPv4Address(address))


@pytest.mark.parametrize("address", ["172.32.0.1", "100.128.0.1", "198.19.255.1", "198.51.100.77"])
def test_their_neighbours_and_the_documentation_ranges_are_not(address):
    assert NOBODY.refusal(IPv4Address(address), 80) is None


def test_loopback_is_allowed_only_by_its_own_address_and_port():
    guard = Guard(["0.0.0.0/0", "127.0.0.1:5432"], "guest_allow")
    assert guard.refusal(IPv4Address("127.0.0.1"), 5432) is None
    for address, port in [("127.0.0.1", 5433), ("127.0.0.2", 5432), ("0.0.0.0", 5432)]:
        assert guard.refusal(IPv4Address(address), port)


@seeded
@given(
    st.lists(ranges, max_size=4), st.lists(ranges, max_size=4), st.booleans(), st.ip_addresses(v=4)
)
def test_allow_beats_deny_and_the_screen_agrees(allow, deny, internet, address):
    def within(entries):
        return any(address in IPv4Network(each) for each in entries)

    policy = Policy(EgressPolicy(tuple(allow), tuple(deny)), internet, NOBODY, proxied=False)
    denied = not within(allow) and (within(deny) or not internet)
    assert bool(policy.denial(address)) == denied
    assert screened(policy.screen, address) == (denied or within(RESERVED))


@pytest.mark.parametrize(
    "name", ["1.2.3.4", "0x7f000001", "a..b", "a b", "a/b", "\u212a.com", "a\n", ""]
)
def test_what_could_be_taken_for_something_else_is_not_a_name(name):
    assert domains.normal(name) is None


def test_a_request_with_two_hosts_has_none():
    assert sniff.host_header(b"GET / HTTP/1.1\r\nHOST: A.test:80 \r\n\r\n") == "a.test"
    assert sniff.host_header(b"GET / HTTP/1.1\r\nhost: a.test\r\nhost: b.test\r\n\r\n") == ""


@seeded
@given(st.binary(max_size=300))
def test_noise_has_no_name(data):
    assert not sniff.server_name(b"\x16\x03\x01" + data)


@pytest.mark.filterwarnings("error")
def test_a_server_name_that_is_not_ascii_is_no_name_and_prints_nothing():
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(
        ssl.MemoryBIO(), sent, server_hostname="abc.test"
    )
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    hello = sent.read()
    assert sniff.server_name(hello) == "abc.test"
    assert sniff.server_name(hello.replace(b"abc.test", b"a\xff\xfe.test")) == ""
