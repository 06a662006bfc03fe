"""Takes one sandbox's connections and queries from its uplink."""

import asyncio
import errno
import logging
import resource
import socket
import struct
from collections.abc import Collection, Coroutine
from contextlib import closing, suppress
from ipaddress import IPv4Address

from sandlot._shared.http import parse_proxy
from sandlot.server.egress import injection, nameserver
from sandlot.server.egress.addresses import LOOPBACK, Guard
from sandlot.server.egress.authority import Authority
from sandlot.server.egress.dialer import Dialer
from sandlot.server.egress.flow import Context, Flow
from sandlot.server.egress.injection import Reveal
from sandlot.server.egress.log import Denied, Entry, Failed, Log
from sandlot.server.egress.lookups import Lookups
from sandlot.server.egress.policy import Policy
from sandlot.server.egress.share import Share
from sandlot.server.egress.streams import Stream
from sandlot.server.network import HOST_ADDRESS, Attempt, EgressPolicy, Uplink
from sandlot.server.settings import Settings

_PER_TURN = 16
_MAX_QUERIES = 256
_DNS_IDLE_SECONDS = 30
_RESET = struct.pack("ii", 1, 0)

logger = logging.getLogger(__name__)


class Egress:
    """What all sandboxes' gateways share."""

    def __init__(self, settings: Settings, authority: Authority) -> None:
        upstream = parse_proxy(settings.upstream_proxy) if settings.upstream_proxy else None
        self.authority = authority
        self.guard = Guard(settings.guest_allow, "guest_allow")
        self.callers = Guard(settings.caller_allow, "caller_allow")
        self.dialer = Dialer(self.callers, upstream, settings.upstream_bypass)
        self.max_connections = settings.max_connections
        # Half of the server's descriptors stay for its own work. A connection takes two.
        self.room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        self.default = Policy(EgressPolicy(), True, self.guard, upstream is not None)

    def policy(self, wanted: EgressPolicy, internet: bool) -> Policy:
        """Raises InvalidArgument."""
        if internet and wanted == self.default.wanted:
            return self.default
        policy = Policy(wanted, internet, self.guard, self.dialer.upstream is not None)
        for address in policy.dns_servers:
            self.dialer.check_resolver(address)
        if wanted.proxy:
            self.dialer.check(wanted.proxy)
        return policy


class Gateway:
    def __init__(
        self,
        egress: Egress,
        uplink: Uplink,
        policy: Policy,
        reveal: Reveal,
        variables: Collection[str],
        log: Log,
    ) -> None:
        self.log = log
        self._egress = egress
        self._uplink = uplink
        self._policy = policy
        self._names = Lookups()
        self._share = Share()
        self._reveal, self._revealing = reveal, asyncio.Semaphore(2)
        self._context = Context(
            lambda: self._policy,
            egress.guard,
            egress.dialer,
            egress.authority,
            self._names,
            self._reveal_in_turn,
            injection.placeholders_in(variables),
        )
        self._connections: dict[asyncio.Task[None], Flow | None] = {}
        self._queries: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._readers = {
            uplink.tcp.fileno(): self._accept,
            uplink.dns.fileno(): self._take_queries,
            uplink.refusals.fileno(): self._note_refusals,
        }
        for fd, reader in self._readers.items():
            self._loop.add_reader(fd, reader)

    def close(self) -> None:
        """Cuts every connection. Call it before the uplink is closed."""
        while self._readers:
            self._loop.remove_reader(self._readers.popitem()[0])
        for task in (*self._connections, *self._queries):
            task.cancel()

    def update(self, policy: Policy) -> None:
        """Cuts the connections that it forbids."""
        self._policy = policy
        self._names.forget()
        for task, flow in self._connections.items():
            if flow and (why := flow.objection(policy)):
                flow.entry.judge("denied", f"it was cut, because {why}")
                task.cancel()
        for task in self._queries:
            task.cancel()

    async def _reveal_in_turn(self, placeholder: str) -> bytes | None:
        """Or a guest could fill the queue of the store, which every create waits on."""
        async with self._revealing:
            return await self._reveal(placeholder)

    def _note_refusals(self) -> None:
        for attempt in self._uplink.refused():
            name = self._names.name_of(IPv4Address(attempt.address))
            where = attempt.protocol, name, attempt.address, attempt.port
            self.log.add(Entry(*where, verdict="denied", reason=self._why_refused(attempt)))

    def _why_refused(self, attempt: Attempt) -> str:
        address = IPv4Address(attempt.address)
        if attempt.protocol == "udp" and attempt.port != 53:
            return "UDP is not carried, apart from DNS"
        really = LOOPBACK if attempt.address == HOST_ADDRESS else address
        why = self._policy.denial(address) or self._egress.guard.refusal(really, attempt.port)
        if why and self._policy.has_names:
            return f"{why}; a domain counts only on ports 80 and 443"
        return why or "the sandbox is making over 2,000 connections and lookups a second"

    def _accept(self) -> None:
        for _ in range(_PER_TURN):
            try:
                connection = self._uplink.tcp.accept()[0]
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._rest()
                return
            connection.setblocking(False)
            # Until a stream closes it in good order, closing it resets it.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            try:
                self._begin(connection, *self._uplink.destination(connection))
            except OSError:  # it was not turned here, but aimed here
                connection.close()

    def _rest(self) -> None:
        """Or the listener would stay readable, and the loop would spin."""
        fd = self._uplink.tcp.fileno()
        self._loop.remove_reader(fd)
        self._loop.call_later(
            0.1, lambda: self._readers and self._loop.add_reader(fd, self._accept)
        )

    def _begin(self, connection: socket.socket, address: str, port: int) -> None:
        limit, flow = self._egress.max_connections, None
        if len(self._connections) >= limit or self._egress.room <= 0:
            why = f"the sandbox has {limit} connections open (max_connections)"
            why = why if self._egress.room > 0 else "the server has no descriptors to spare"
            self.log.add(
                Entry(
                    "tcp", self._names.name_of(IPv4Address(address)), address, port, "denied", why
                )
            )
            connection.close()
            return
        if port == 53 and address in self._policy.screen.nameservers:
            work = self._answer_stream(connection)
        else:
            flow = Flow(self._context, address, port)
            work = self._carry(flow, connection, self.log.add(flow.entry))

        def done(task: asyncio.Task[None]) -> None:
            self._egress.room += 1
            del self._connections[task]
            connection.close()
            if flow:
                flow.entry.close()

        self._egress.room -= 1
        task = _spawn(work)
        self._connections[task] = flow
        task.add_done_callback(done)

    async def _carry(self, flow: Flow, connection: socket.socket, entry: Entry) -> None:
        try:
            with suppress(OSError):  # either side has gone
                await flow.run(connection)
        except Denied as denial:
            entry.judge("denied", str(denial))
        except Failed as failure:
            entry.judge("failed", str(failure))

    async def _answer(self, query: bytes, over_udp: bool) -> bytes | None:
        return await nameserver.answer(
            query, over_udp, self._policy, self._names, self.log, self._share
        )

    async def _answer_stream(self, connection: socket.socket) -> None:
        with suppress(OSError), closing(await Stream.of(connection)) as stream:
            while True:
                async with asyncio.timeout(_DNS_IDLE_SECONDS):
                    size = int.from_bytes(await stream.read_exactly(2))
                    if not (reply := await self._answer(await stream.read_exactly(size), False)):
                        return
                    await stream.write(len(reply).to_bytes(2) + reply)
                await asyncio.sleep(0.001)  # as UDP's rate is limited by the screen

    def _take_queries(self) -> None:
        for _ in range(_PER_TURN):
            try:
                query, sender = self._uplink.dns.recvfrom(4096)
            except OSError:
                return
            if len(self._queries) < _MAX_QUERIES:
                self._queries.add(task := _spawn(self._answer_datagram(query, sender)))
                task.add_done_callback(self._queries.discard)

    async def _answer_datagram(self, query: bytes, sender: tuple[str, int]) -> None:
        if reply := await self._answer(query, True):
            with suppress(OSError):
                self._uplink.dns.sendto(reply, sender)


def _spawn(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            logger.error("egress failed", exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    return task
