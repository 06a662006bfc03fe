"""Reaching a destination that has been allowed: directly, or through proxies."""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network

from sandlot._local import SetupError
from sandlot._shared import tunnels
from sandlot._shared.http import Broken, Proxy
from sandlot.server.egress import domains, lookups
from sandlot.server.egress.addresses import RESERVED, Guard
from sandlot.server.egress.log import Denied, Failed
from sandlot.server.egress.streams import Stream
from sandlot.server.errors import InvalidArgument
from sandlot.server.network import SocksProxy

_SECONDS = 30
_SECONDS_WITH_ANOTHER_TO_TRY = 5


@dataclass(frozen=True, slots=True)
class Target:
    port: int
    addresses: Sequence[IPv4Address]  # each checked; none if only a proxy can resolve the name
    name: str | None = None  # what a proxy is asked for, if it is not to be asked for the address

    @property
    def host(self) -> str:
        return self.name or str(self.addresses[0])


@lru_cache(maxsize=64)
def _trusting(authorities: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authorities)


def _split(proxy: SocksProxy) -> tuple[str | IPv4Address, int]:
    host, _, port = proxy.address.rpartition(":")
    try:
        if not (port.isascii() and 0 < int(port) < 65536):
            raise ValueError
        return domains.normal(host) or IPv4Address(host), int(port)
    except ValueError:
        raise InvalidArgument(
            "egressProxy's address must be a name or IPv4 address, and :port"
        ) from None


async def _shake(stream: Stream, handshake: tunnels.Handshake) -> None:
    answer = b""
    while step := tunnels.advance(handshake, answer):
        await stream.write(step.send)
        answer = await stream.read_exactly(step.expect)


class Dialer:
    def __init__(self, callers: Guard, upstream: Proxy | None, bypass: Sequence[str]) -> None:
        self._callers = callers
        self.upstream = upstream
        self._bypassed_names = {name for each in bypass if (name := domains.pattern(each))}
        ranges = (each for each in bypass if not domains.pattern(each))
        try:
            self._bypassed_ranges = [*RESERVED, *map(IPv4Network, ranges)]
        except ValueError as error:
            hint = "Each entry is like corp.example, *.corp.example or 203.0.113.0/24."
            raise SetupError(f"upstream_bypass has a bad entry: {error}", hint) from None

    @cached_property
    def verifying(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    def upstream_for(self, target: Target) -> Proxy | None:
        if self.upstream is None or not target.addresses:
            return self.upstream
        if target.name and domains.best_match(target.name, self._bypassed_names):
            return None
        inside = any(target.addresses[0] in each for each in self._bypassed_ranges)
        return None if inside else self.upstream

    def check_resolver(self, address: str) -> None:
        if why := self._callers.refusal(IPv4Address(address), 53):
            raise InvalidArgument(f"dnsServers: {why}")

    def check(self, proxy: SocksProxy) -> None:
        """A name is checked each time that it is dialled."""
        host, port = _split(proxy)
        if isinstance(host, IPv4Address) and (why := self._callers.refusal(host, port)):
            raise InvalidArgument(f"egressProxy: {why}")
        if any(
            len((each or "").encode(errors="replace")) > 255
            for each in (proxy.username, proxy.password)
        ):
            raise InvalidArgument("egressProxy's username and password can have at most 255 bytes")
        if proxy.password and not proxy.username:
            raise InvalidArgument("egressProxy's password needs a username")
        if proxy.server_name is not None and not domains.normal(proxy.server_name):
            raise InvalidArgument("egressProxy's serverName is not a host's name")
        try:
            if proxy.ca_cert is not None:
                _trusting(proxy.ca_cert or "empty")
        except (ssl.SSLError, TypeError, ValueError):
            raise InvalidArgument("egressProxy's caCert holds no PEM certificate") from None

    async def dial(
        self, target: Target, socks: SocksProxy | None, tls: str | None = None
    ) -> Stream:
        """With `tls`, the other side must prove that it has that name."""
        stream, whom = None, ""
        try:
            async with asyncio.timeout(_SECONDS):
                if socks:
                    whom = "the egress proxy: "
                    stream = await self._reach_socks(socks)
                    credentials = (socks.username, socks.password or "") if socks.username else None
                    await _shake(stream, tunnels.socks5(target.host, target.port, credentials))
                else:
                    whom = "the upstream proxy: " if self.upstream_for(target) else ""
                    stream = await self._reach(target)
                if tls:
                    whom = ""
                    await stream.start_tls(self.verifying, tls)
                return stream
        except BaseException as error:
            if stream:
                stream.reset()
            if isinstance(error, OSError | Broken):
                raise Failed(whom + _why(error)) from None
            raise

    async def dial_upstream(self, proxy: Proxy) -> Stream:
        """For plain HTTP, which such proxies forward but often refuse to tunnel."""
        try:
            async with asyncio.timeout(_SECONDS):
                return await self._reach_upstream(proxy)
        except OSError as error:
            raise Failed(f"the upstream proxy: {_why(error)}") from None

    async def _reach_upstream(self, proxy: Proxy) -> Stream:
        stream = await Stream.connect(proxy.host, proxy.port)
        if proxy.scheme == "https":
            await _or_reset(stream, stream.start_tls(self.verifying, proxy.host))
        return stream

    async def _reach(self, target: Target) -> Stream:
        if proxy := self.upstream_for(target):
            stream = await self._reach_upstream(proxy)
            await _or_reset(
                stream, _shake(stream, tunnels.through(proxy, target.host, target.port))
            )
            return stream
        *others, last = target.addresses[:3]
        for address in others:
            try:
                async with asyncio.timeout(_SECONDS_WITH_ANOTHER_TO_TRY):
                    return await Stream.connect(str(address), target.port)
            except OSError:
                continue
        return await Stream.connect(str(last), target.port)

    async def _reach_socks(self, proxy: SocksProxy) -> Stream:
        host, port = _split(proxy)
        addresses = await lookups.by_the_host(host) if isinstance(host, str) else [host]
        if not addresses:
            raise Failed("the egress proxy has no IPv4 address")
        for address in addresses:
            if why := self._callers.refusal(address, port):
                raise Denied(f"the egress proxy: {why}")
        stream = await self._reach(Target(port, addresses))
        if proxy.tls:
            context = _trusting(proxy.ca_cert) if proxy.ca_cert else self.verifying
            await _or_reset(stream, stream.start_tls(context, proxy.server_name or str(host)))
        return stream


async def _or_reset(stream: Stream, step: Awaitable[None]) -> None:
    try:
        await step
    except BaseException:
        stream.reset()
        raise


def _why(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, TimeoutError):
        return f"no answer in {_SECONDS} s"
    if (
        isinstance(error, OSError)
        and error.errno
        and not isinstance(error, ssl.SSLError | socket.gaierror)
    ):
        return os.strerror(error.errno).lower()
    return str(error) or "the connection broke"
