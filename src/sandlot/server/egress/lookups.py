"""One sandbox's name lookups. Callers have already asked its policy."""

import asyncio
import hashlib
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

import dns.asyncresolver
import dns.exception
import dns.resolver
import dns.rrset
from dns.rdatatype import RdataType

from sandlot.server.egress.log import Failed
from sandlot.server.egress.policy import STAND_INS

TTL = 5  # seconds
_SECONDS = 8
_AT_ONCE = 8
_REMEMBERED = 1024

# getaddrinfo blocks, so it must not take the threads that the rest of the server uses.
_threads = ThreadPoolExecutor(1024, thread_name_prefix="lookup")


class NoSuchName(Failed):
    def __init__(self) -> None:
        super().__init__("the name does not exist")


def _by_the_host(name: str) -> list[IPv4Address]:
    try:
        found = socket.getaddrinfo(name.encode(), None, socket.AF_INET, socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno == socket.EAI_NODATA:
            return []
        if error.errno == socket.EAI_NONAME:
            raise NoSuchName from None
        raise Failed(f"the host's resolver failed: {error.strerror}") from None
    return list(dict.fromkeys(IPv4Address(each[4][0]) for each in found))


async def by_the_host(name: str) -> list[IPv4Address]:
    """As any program on the host would, /etc/hosts included."""
    return await asyncio.get_running_loop().run_in_executor(_threads, _by_the_host, name)


async def _records(name: str, kind: RdataType, servers: Sequence[str]) -> dns.rrset.RRset | None:
    """From `servers`, or if there are none, from those in the host's resolv.conf."""
    try:
        resolver = dns.asyncresolver.Resolver(configure=not servers)
        resolver.nameservers = servers or resolver.nameservers
        answer = await resolver.resolve(
            f"{name}.", kind, raise_on_no_answer=False, lifetime=_SECONDS
        )
    except dns.resolver.NXDOMAIN:
        raise NoSuchName from None
    except (dns.exception.DNSException, OSError) as error:
        raise Failed(f"the resolver failed: {type(error).__name__}") from None
    return answer.rrset


class Lookups:
    def __init__(self) -> None:
        self._turn = asyncio.Semaphore(_AT_ONCE)
        self._recent: dict[str, tuple[float, list[IPv4Address] | Failed]] = {}
        self._names: dict[IPv4Address, str] = {}

    def forget(self) -> None:
        self._recent.clear()

    def name_of(self, address: IPv4Address) -> str | None:
        """The name that was last found to have this address."""
        return self._names.get(address)

    def _note(self, name: str, addresses: list[IPv4Address]) -> None:
        for address in addresses:
            self._names.pop(address, None)
            self._names[address] = name
        while len(self._names) > _REMEMBERED:
            del self._names[next(iter(self._names))]

    async def records(
        self, name: str, kind: RdataType, servers: Sequence[str]
    ) -> dns.rrset.RRset | None:
        async with self._turn:
            return await _records(name, kind, servers)

    async def _find(self, name: str, servers: Sequence[str]) -> list[IPv4Address] | Failed:
        try:
            if servers:
                found = await self.records(name, RdataType.A, servers)
                return [IPv4Address(each.address) for each in found or ()][:16]
            async with self._turn:
                return (await by_the_host(name))[:16]
        except Failed as failure:
            failure.__context__ = None  # it is kept for a while
            return failure.with_traceback(None)

    async def addresses(self, name: str, servers: Sequence[str]) -> list[IPv4Address]:
        """The guest's lookup and the relay's, a moment later, get the same answer."""
        until, found = self._recent.get(name, (0, []))
        if until < time.monotonic():
            found = await self._find(name, servers)
            self._recent.pop(name, None)
            self._recent[name] = time.monotonic() + TTL, found
            if len(self._recent) > _REMEMBERED:
                del self._recent[next(iter(self._recent))]
        if isinstance(found, Failed):
            raise NoSuchName if isinstance(found, NoSuchName) else Failed(str(found))
        self._note(name, found)
        return found

    def stand_in(self, name: str) -> IPv4Address:
        """For a name that only a proxy can resolve. The same name always gets the same address."""
        digest = hashlib.blake2b(name.encode(), digest_size=3).digest()
        self._note(name, [address := STAND_INS[int.from_bytes(digest)]])
        return address
