"""The network flags, as the SDK's options."""

from typing import TYPE_CHECKING, TypedDict, cast
from urllib.parse import unquote, urlsplit

from sandlot import ALL_TRAFFIC
from sandlot.cli.errors import UsageFailure

if TYPE_CHECKING:
    from sandlot import SandboxEgressProxyOpts, SandboxNetworkOpts, SandboxNetworkRules
    from sandlot._shared.network import EgressOpts

_USES_TLS = {"socks5": False, "socks5h": False, "socks5+tls": True}


class Flags(TypedDict, total=False):
    no_internet: bool | None
    allow: list[str] | None
    deny: list[str] | None
    header: list[str] | None
    egress_proxy: str | None


def _rules(headers: list[str]) -> "SandboxNetworkRules":
    """No error quotes a header, which may hold a credential."""
    by_host: dict[str, dict[str, str]] = {}
    for text in headers:
        host, equals, header = text.partition("=")
        name, colon, value = header.partition(":")
        if not host or ":" in host or (equals and not (name.strip() and colon)):
            raise UsageFailure("write --header as 'HOST=Name: value', or HOST alone")
        rule = by_host.setdefault(host.lower(), {})
        if equals:
            rule[name.strip()] = value.strip()
    return {host: [{"transform": {"headers": rule}}] for host, rule in by_host.items()}


def _proxy(text: str) -> "SandboxEgressProxyOpts":
    wrong = UsageFailure(
        "write --egress-proxy as socks5://[USER:PASSWORD@]HOST:PORT, or with socks5+tls://",
        "In the user and password, write @ as %40, / as %2F, and so on.",
    )
    try:
        url = urlsplit(text if "://" in text else f"socks5://{text}")
        has_more = url.path.strip("/") or url.query or url.fragment
        if url.scheme not in _USES_TLS or not (url.hostname and url.port) or has_more:
            raise wrong
    except ValueError:  # its text can quote the password
        raise wrong from None
    address = url.netloc.rpartition("@")[2]
    proxy: SandboxEgressProxyOpts = {"address": address, "tls": _USES_TLS[url.scheme]}
    if url.username:
        proxy["username"] = unquote(url.username)
    if url.password:
        proxy["password"] = unquote(url.password)
    return proxy


def egress(flags: Flags) -> "EgressOpts":
    """All but --no-internet, which the SDK takes by itself."""
    wanted: EgressOpts = {}
    if deny := flags.get("deny"):
        wanted["deny_out"] = deny
    if allow := flags.get("allow"):
        if deny:
            raise UsageFailure(
                "--deny would have no effect: --allow beats it, and denies all the rest",
                "Leave it out, and allow less if need be.",
            )
        wanted |= {"allow_out": allow, "deny_out": [ALL_TRAFFIC]}
    if headers := flags.get("header"):
        wanted["rules"] = _rules(headers)
    if (proxy := flags.get("egress_proxy")) is not None:
        wanted["egress_proxy"] = _proxy(proxy)
    return wanted


def for_create(flags: Flags, private: bool = False) -> "SandboxNetworkOpts":
    return cast("SandboxNetworkOpts", {**egress(flags), "allow_public_traffic": not private})
