"""One connection of a guest's: where it may go, and carrying it there."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address

from sandlot._shared.http import Proxy
from sandlot.server.egress import http, injection
from sandlot.server.egress.addresses import LOOPBACK, Guard
from sandlot.server.egress.authority import Authority
from sandlot.server.egress.dialer import Dialer, Target
from sandlot.server.egress.http import Headers
from sandlot.server.egress.injection import Reveal
from sandlot.server.egress.log import Denied, Entry, Failed
from sandlot.server.egress.lookups import Lookups
from sandlot.server.egress.policy import STAND_INS, Policy
from sandlot.server.egress.sniff import sniff
from sandlot.server.egress.streams import Stream, join
from sandlot.server.network import HOST_ADDRESS, HOST_NAME, WEB_PORTS

_HOST = IPv4Address(HOST_ADDRESS)
_SECONDS_FOR_A_NEEDED_NAME = 10
_SECONDS_FOR_A_POSSIBLE_NAME = 1  # the other side may be the one that speaks first


@dataclass(frozen=True, slots=True)
class Context:
    """What all of one sandbox's connections share."""

    policy: Callable[[], Policy]  # as it is now
    guard: Guard
    dialer: Dialer
    authority: Authority
    names: Lookups
    reveal: Reveal
    placeholders: frozenset[str]  # in the sandbox's variables


class Flow:
    def __init__(self, context: Context, address: str, port: int) -> None:
        self._context = context
        self._began_under = context.policy()
        self._aimed_at = IPv4Address(address)
        self._port = port
        self._name: str | None = None  # as the guest gave it, in SNI or Host
        self._target: Target | None = None
        self._named = self._intercepted = False
        name = context.names.name_of(self._aimed_at)
        self.entry = Entry("tcp", name, address, port, open=True)

    def objection(self, policy: Policy) -> str | None:
        """To its going on under a new policy."""
        if self._target is None or policy.wanted.proxy != self._began_under.wanted.proxy:
            return "the policy changed"
        if self._port == 443 and not self._intercepted:
            name = self._name or self.entry.name
            if name and policy.rule_for(name) is not None:
                return "a rule was added for its host"
        if self._named and self._name and policy.allows_name(self._name):
            return None
        why = self._denial(policy, self._target)
        return why and f"the policy changed: {why}"

    def _denial(self, policy: Policy, target: Target) -> str | None:
        if not target.addresses and not policy.denies_nothing:
            return "only the proxy can resolve it, so denyOut cannot be applied"
        seen = (_HOST if each == LOOPBACK else each for each in target.addresses)
        return next(filter(None, map(policy.denial, seen)), None)

    async def _by_name(self, name: str, policy: Policy) -> Target:
        """Whatever address the guest aimed at, the name decides where this goes."""
        self._named = True
        if name == HOST_NAME:
            return Target(self._port, [LOOPBACK])
        try:
            found = await self._context.names.addresses(name, policy.dns_servers)
        except Failed:
            if not policy.proxied:
                raise
            return Target(self._port, [], name)
        if not found:
            raise Failed("the name has no IPv4 address")
        return Target(self._port, found, name if policy.proxied else None)

    async def _by_address(self, policy: Policy) -> Target:
        """Office proxies want names. One is given only if all its addresses would be allowed."""
        context, aim, port = self._context, self._aimed_at, self._port
        if context.dialer.upstream and policy.proxied and (name := context.names.name_of(aim)):
            with suppress(Failed):
                found = await context.names.addresses(name, policy.dns_servers)
                bad = (policy.denial(each) or context.guard.refusal(each, port) for each in found)
                if aim in found and not any(bad):
                    return Target(port, sorted(found, key=lambda each: each != aim), name)
        return Target(port, [LOOPBACK if aim == _HOST else aim])

    async def _choose(self, connection: socket.socket) -> Target:
        policy, aim, port = self._began_under, self._aimed_at, self._port
        if aim.is_loopback:  # it has dialled the relay's own port
            raise Denied("the relay is not a destination")
        is_stand_in = policy.proxied and aim in STAND_INS
        needs_name = bool(policy.denial(aim)) and policy.has_names
        if port in WEB_PORTS and (needs_name or policy.proxied or (port == 443 and policy.rules)):
            patience = _SECONDS_FOR_A_NEEDED_NAME if needs_name else _SECONDS_FOR_A_POSSIBLE_NAME
            self._name = await sniff(connection, port, patience)
            self.entry.name = self._name or self.entry.name
        name = self._name
        self._intercepted = port == 443 and name is not None and policy.rule_for(name) is not None

        if name and policy.allows_name(name):
            target = await self._by_name(name, policy)
        elif needs_name:
            raise Denied(
                f"allowOut has neither its address nor its name, {name}"
                if name
                else "allowOut lacks its address, and it gave no name by SNI or Host"
            )
        else:
            if name and (self._intercepted or policy.proxied) and not policy.lookup_refusal(name):
                target = await self._by_name(name, policy)
            elif is_stand_in and self.entry.name:
                target = Target(port, [], self.entry.name)
            else:
                target = await self._by_address(policy)
            if why := self._denial(policy, target):
                raise Denied(why)

        for address in target.addresses:
            if why := self._context.guard.refusal(address, port):
                raise Denied(why)
        if self._named:
            self.entry.address = str(target.addresses[0]) if target.addresses else None
        return target

    async def run(self, connection: socket.socket) -> None:
        """Raises Denied, Failed or OSError. Once it has wrapped the socket, it closes it."""
        target = self._target = await self._choose(connection)
        dialer, socks, name = self._context.dialer, self._began_under.wanted.proxy, self._name
        proxy = None if socks else dialer.upstream_for(target)

        if self._intercepted and name:
            try:
                guest = await Stream.of(connection, self._context.authority.impersonating(name))
            except OSError:
                raise Failed(
                    "this host has a rule, and the program did not accept Sandlot's certificate "
                    "for it, or cannot speak HTTP/1.1"
                ) from None
            self.entry.count_sent(guest)
            connect = partial(dialer.dial, target, socks, tls=name)
            await http.carry(guest, connect, partial(self._inject, name), self.entry)
        elif proxy and proxy.scheme.startswith("http") and self._port == 80 and name:
            self.entry.count_sent(guest := await Stream.of(connection))
            rewrite = partial(self._address_to, proxy, name, target)
            connect = partial(dialer.dial_upstream, proxy)
            await http.carry(guest, connect, rewrite, self.entry, to_proxy=True)
        else:
            remote = await dialer.dial(target, socks)
            try:
                self.entry.count_sent(guest := await Stream.of(connection))
            except BaseException:
                remote.reset()
                raise
            self.entry.count_received(remote)
            remote.reset_unless_closed()
            await join(guest, remote)

    async def _inject(
        self, name: str, method: bytes, target: bytes, headers: Headers
    ) -> tuple[bytes, Headers]:
        context = self._context
        injection.require_host(name, 443, method, target, headers)
        if (rule := context.policy().rule_for(name)) is not None:
            headers = await injection.inject(headers, rule, context.placeholders, context.reveal)
        return target, headers

    async def _address_to(
        self, proxy: Proxy, name: str, to: Target, method: bytes, target: bytes, headers: Headers
    ) -> tuple[bytes, Headers]:
        injection.require_host(name, 80, method, target, headers)
        own = [(key.encode(), value.encode()) for key, value in proxy.headers().items()]
        kept = [pair for pair in headers if pair[0].lower() != b"proxy-authorization"]
        return b"http://" + to.host.encode() + target, kept + own
