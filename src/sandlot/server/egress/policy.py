"""One sandbox's egress policy, checked and ready to judge by."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, IPv6Network

from sandlot.server.egress import domains
from sandlot.server.egress.addresses import Guard
from sandlot.server.egress.ranges import Ranges
from sandlot.server.errors import InvalidArgument
from sandlot.server.network import NAMESERVER, EgressPolicy, Screen

# Where a proxy resolves names that the host cannot, the guest is given addresses from here.
STAND_INS = IPv4Network("240.0.0.0/8")

_EVERYTHING = Ranges.of([IPv4Network("0.0.0.0/0")])
_MAX_ENTRIES = 512
_MAX_RULES, _MAX_HEADERS, _MAX_HEADER_VALUE = 64, 20, 2048
_MAX_DNS_SERVERS = 4
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,64}", re.ASCII)
_FRAMING = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect"}


def _split(entries: tuple[str, ...], field: str) -> tuple[Ranges, set[str]]:
    if len(entries) > _MAX_ENTRIES:
        raise InvalidArgument(f"{field} can have at most {_MAX_ENTRIES} entries")
    ranges, names = [], set()
    for entry in entries:
        with suppress(ValueError):
            if ":" in entry:
                IPv6Network(entry, strict=False)  # no IPv6 is carried, so there is nothing to do
            else:
                ranges.append(IPv4Network(entry, strict=False))
            continue
        if (name := domains.pattern(entry)) is None:
            raise InvalidArgument(
                f"{field}: {entry[:100]!r} is not an address, a CIDR range or a domain name"
            )
        names.add(name)
    return Ranges.of(ranges), names


def _checked_rules(rules: Mapping[str, Mapping[str, str]]) -> dict[str, Mapping[str, str]]:
    if len(rules) > _MAX_RULES:
        raise InvalidArgument(f"there can be rules for at most {_MAX_RULES} domains")
    checked = {}
    for domain, headers in rules.items():
        if (name := domains.pattern(domain)) in (None, "*") or name in checked:
            raise InvalidArgument(f"rules: {domain[:100]!r} is not a domain, or is given twice")
        if len(headers) > _MAX_HEADERS:
            raise InvalidArgument(f"a rule can set at most {_MAX_HEADERS} headers")
        for header, value in headers.items():
            if not _HEADER_NAME.fullmatch(header) or header.lower() in _FRAMING:
                raise InvalidArgument(f"a rule cannot set the header {header[:100]!r}")
            if not (value.isascii() and value.isprintable() and len(value) <= _MAX_HEADER_VALUE):
                raise InvalidArgument(
                    f"the value of {header} is at most {_MAX_HEADER_VALUE} printable characters"
                )
            if "${e2b.identity." in value:
                raise InvalidArgument("Sandlot does not mint workload identity tokens")
        checked[str(name)] = headers
    return checked


class Policy:
    """Raises InvalidArgument. Allow beats deny, and the operator's `guard` beats both."""

    def __init__(self, wanted: EgressPolicy, internet: bool, guard: Guard, proxied: bool) -> None:
        self.wanted = wanted
        # The operator's proxy is not given a name that the caller's own resolver has vouched for.
        self.proxied = (proxied and not wanted.dns_servers) or wanted.proxy is not None
        self.rules = _checked_rules(wanted.rules)
        self._guard = guard
        allowed, self._names = _split(wanted.allow, "allowOut")
        self._denied, denied_names = _split(wanted.deny, "denyOut")
        self._why = "denyOut covers it, and allowOut does not"
        if not internet:
            self._denied, self._why = _EVERYTHING, "internet access is off"
        if denied_names:
            raise InvalidArgument("denyOut takes addresses and CIDR ranges, not domain names")
        if self._names and self._denied != _EVERYTHING:
            raise InvalidArgument(
                "a domain in allowOut needs 0.0.0.0/0 (ALL_TRAFFIC) in denyOut, or it would not "
                "restrict anything"
            )
        self._closed = self._denied == _EVERYTHING and allowed != _EVERYTHING
        self._denied -= allowed
        try:
            self.dns_servers = [str(IPv4Address(each)) for each in wanted.dns_servers or ()]
        except ValueError:
            raise InvalidArgument("each of dnsServers must be an IPv4 address") from None
        if len(self.dns_servers) > _MAX_DNS_SERVERS:
            raise InvalidArgument(f"there can be at most {_MAX_DNS_SERVERS} dnsServers")

    @property
    def has_names(self) -> bool:
        return bool(self._names)

    @property
    def denies_nothing(self) -> bool:
        return not self._denied

    def allows_name(self, name: str) -> bool:
        return domains.best_match(name, self._names) is not None

    def lookup_refusal(self, name: str) -> str | None:
        if not self._closed:
            return None
        if not self.allows_name(name):
            return "the name is not in allowOut" if self._names else self._why
        return "dnsServers is empty" if self.wanted.dns_servers == () else None

    def denial(self, address: IPv4Address) -> str | None:
        """By the sandbox's own ranges alone."""
        return self._why if address in self._denied else None

    def rule_for(self, name: str) -> Mapping[str, str] | None:
        match = domains.best_match(name, self.rules)
        return None if match is None else self.rules[match]

    @cached_property
    def screen(self) -> Screen:
        refused = self._guard.closed_ranges() | self._denied
        holes = [STAND_INS] if self.proxied and self.denies_nothing else []
        nameservers = dict.fromkeys([NAMESERVER, *self.dns_servers])
        return Screen((refused - Ranges.of(holes)).texts(), self.has_names, tuple(nameservers))
