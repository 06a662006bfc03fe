"""Setting a sandbox's network and reading it back. Sandboxes here try only what is denied them."""

import json

import pytest

import sandlot
from sandlot import ALL_TRAFFIC, Sandbox
from tests.harness import eventually
from tests.integration import either

RULES = {"*.example.test": [{"transform": {"headers": {"X-Key": "${e2b.secrets.key}"}}}]}
PROXY = {"address": "198.18.0.1:1080", "username": "u", "tls": {"server_name": "proxy.test"}}
EGRESS = {
    "allow_out": ["a.example.test", "198.18.1.0/24"],
    "deny_out": [ALL_TRAFFIC],
    "rules": RULES,
    "egress_proxy": PROXY,
    "dns_servers": ["198.18.0.53"],
}
INGRESS = {
    "allow_public_traffic": False,
    "expose_localhost_ports": False,
    "mask_request_host": "localhost:${PORT}",
    "https_ports": [8443],
}


def test_options_come_back_and_an_update_replaces_only_egress(create_box):
    box = create_box(network=EGRESS | INGRESS | {"egress_proxy": PROXY | {"password": "p"}})
    assert box.get_info().network == EGRESS | INGRESS

    box.update_network(
        {
            "allow_out": lambda context: [*context.rules],
            "deny_out": lambda context: [context.all_traffic],
            "rules": {"b.test": [{"transform": lambda _: {"headers": {"A": "b"}}}], "c.test": [{}]},
            "egress_proxy": {"address": "198.18.0.1:1080", "tls": True},
            "allow_internet_access": False,
        }
    )
    changed = INGRESS | {
        "allow_out": ["b.test", "c.test"],
        "deny_out": [ALL_TRAFFIC],
        "rules": {
            "b.test": [{"transform": {"headers": {"A": "b"}}}],
            "c.test": [{"transform": {"headers": {}}}],
        },
        "egress_proxy": {"address": "198.18.0.1:1080", "tls": {}},
    }
    with pytest.raises(either.SandboxException, match="a domain in allowOut needs"):
        box.update_network({"allow_out": ["a.test"]})
    assert (box.get_info().network, box.get_info().allow_internet_access) == (changed, False)

    Sandbox.update_network(box.sandbox_id, {})
    assert (box.get_info().network, box.get_info().allow_internet_access) == (INGRESS, True)


async def later(context):
    return {}


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ([], "network must be a dict"),
        ({"denyOut": []}, "no option 'denyOut'"),
        ({"deny_out": ALL_TRAFFIC}, "deny_out must be a list, not str"),
        ({"deny_out": lambda context: context.all_traffic}, "must be a list"),
        ({"deny_out": lambda context: None}, "must be a list"),
        ({"allow_out": [1]}, "each of network.allow_out"),
        ({"rules": {"a.test": {"transform": {}}}}, "must be a list"),
        ({"rules": {"a.test": [{"headers": {}}]}}, "no option 'headers'"),
        ({"rules": {"a.test": [{"transform": {"header": {}}}]}}, "no option 'header'"),
        ({"rules": {"a.test": [{"transform": {"headers": {"A": b"hush"}}}]}}, "not bytes"),
        ({"rules": {"a.test": [{"transform": later}]}}, "not async"),
        ({"rules": {"a.test": [{"transform": lambda context: context.iam}]}}, "identity"),
        ({"egress_proxy": "socks5://u:hush@a.test:1"}, "must be a dict"),
        ({"egress_proxy": {"password": "hush"}}, "address"),
        ({"egress_proxy": {"address": "a.test:1", "tls": {"enabled": False}}}, "no option"),
        ({"egress_proxy": {"address": "a.test:1", "tls": 0}}, "must be a dict"),
        ({"https_ports": [True]}, "https_ports"),
        ({"allow_public_traffic": "no"}, "allow_public_traffic"),
        ({"allow_internet_access": 0}, "allow_internet_access"),
    ],
)
def test_a_wrong_shape_is_refused_by_name(server, network, words):
    for name, call in [
        ("create", lambda: Sandbox.create(network=network)),
        ("update_network", lambda: Sandbox.update_network("nothing", network)),
    ]:
        with pytest.raises(sandlot.InvalidArgumentException, match=words) as refusal:
            call()
        assert refusal.value.operation == f"Sandbox.{name}"
        assert "hush" not in str(refusal.value)


def headers(fields):
    return {"rules": {"a.test": [{"transform": {"headers": fields}}]}}


def proxy(**fields):
    return {"egressProxy": {"address": "198.18.0.1:1080"} | fields}


def test_bad_input_is_a_400_and_changes_nothing(server, sandbox):
    odd = ("", "\ud800", "a\0b", "a b", "1.2.3.4/33", "1.2.3", "::1/200", "x" * 300, 1, None)
    before, wrong = (server.running(), sandbox.get_info().network), []
    for network in [
        *({key: [each]} for key in ("allowOut", "denyOut", "dnsServers") for each in odd),
        *({"rules": {str(each): [{}]}} for each in (*odd[:-1], "*")),
        *(proxy(address=each) for each in (*odd, "a.test", "a.test:0", "a.test:²", "a:99999", "[")),
        *(headers({"A": each}) for each in ("hush\r\nB: c", "hush\ud800", "hush" * 600, 1)),
        *(headers({each: "hush"}) for each in ("", "Host", "a b", "\ud800")),
        *(proxy(tls={"enabled": True, "caCert": each}) for each in ("", "x", "é", "\ud800", "\0")),
        proxy(tls={"enabled": True, "serverName": "\ud800"}),
        proxy(tls={"enabled": False, "serverName": "a.test"}),
        proxy(password="hush"),
        proxy(username="u", password="hush\ud800"),
        proxy(username="u", password="hush" * 64),
        {"denyOut": ALL_TRAFFIC},
        {"denyOut": ["a.test"]},
        {"denyOut": ["198.18.0.1"] * 513},
        {"rules": {"a.test": [{}, {}]}},
        {"rules": {"a.test": [{}], "A.test": [{}]}},
        {"allowInternetAccess": False},
        {"allow_public_traffic": False},
        {"httpsPorts": [0]},
        {"httpsPorts": [49983]},
        {"maskRequestHost": "a\r\nb"},
    ]:
        for method, route, body in [
            ("POST", "/v2/sandboxes", {"templateID": "base", "network": network}),
            ("PUT", f"/sandboxes/{sandbox.sandbox_id}/network", network),
        ]:
            reply = server.api.request(
                method,
                route,
                content=json.dumps(body),
                headers={"content-type": "application/json"},
            )
            if reply.status_code != 400 or "hush" in reply.text:
                wrong.append((method, ascii(network)[:100], reply.status_code))
    assert wrong == []
    assert (server.running(), sandbox.get_info().network) == before


def test_the_egress_log_says_what_was_denied(ours):
    assert ours.get_egress_log() == []
    ours.update_network({"allow_internet_access": False})
    ours.sh("getent hosts denied.example.test; : </dev/tcp/198.18.0.1/81; true")
    eventually(lambda: any(each.protocol == "tcp" for each in ours.get_egress_log()))
    lookup, *_, dial = Sandbox.get_egress_log(ours.sandbox_id)
    assert (lookup.protocol, lookup.name, lookup.verdict) == (
        "dns",
        "denied.example.test",
        "denied",
    )
    assert (dial.address, dial.port, dial.reason) == ("198.18.0.1", 81, "internet access is off")
    ours.kill()
    for call in (ours.get_egress_log, lambda: ours.update_network({})):
        with pytest.raises(sandlot.SandboxNotFoundException):
            call()
