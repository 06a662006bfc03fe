"""Admits what is meant for a sandbox's port, dials the port, and ends the work when it must."""

import asyncio
import errno
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from starlette.types import Message, Receive, Scope, Send

from sandlot._shared import frames
from sandlot.server.egress.streams import Stream
from sandlot.server.errors import (
    Interrupted,
    InvalidArgument,
    LimitReached,
    SandboxGone,
    SandboxUnreachable,
    SandlotError,
    Unavailable,
)
from sandlot.server.proxy import admission, exchange, headers, tunnel
from sandlot.server.proxy.client import Client
from sandlot.server.proxy.site import Site
from sandlot.server.proxy.visit import Visit
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens

_DIAL_SECONDS = 10


class Ports:
    def __init__(
        self, controls: Controls, site: Site, keys: Keys, tokens: Tokens, max_connections: int
    ) -> None:
        self._ready = controls.ready
        self._site = site
        self._keys = keys
        self._tokens = tokens
        self._max_connections = max_connections
        self._open: Counter[str] = Counter()  # by sandbox

    async def serve(
        self, sandbox: Sandbox, port: int, by_host: bool, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Raises only while the client can still be told why."""
        visit, ingress = Visit.of(scope, port, by_host, self._site), sandbox.network.ingress
        token = self._tokens.derive("traffic", sandbox.id)
        if redirect := admission.redeem(visit, token):
            return await redirect(scope, receive, send)
        if not ingress.public:
            admission.require_credential(visit, token)
        request = headers.request(visit, ingress.host_mask, self._is_credential)
        await self._ready(sandbox, may_wake=True)
        started = False

        async def noting_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            async with (
                self._slot(sandbox, visit.client),
                _dial(sandbox, port, ingress.localhost) as guest,
            ):
                if port in ingress.https_ports:
                    await _secure(guest, port)
                await exchange.carry(visit, request, guest, receive, noting_send)
        except SandlotError:
            if not (started or visit.client.closed.done()):
                raise
            visit.client.cut()  # so that what it has cannot pass for the whole
            await asyncio.wait([visit.client.closed])
        return None

    async def forward(self, sandbox: Sandbox, port: int, client: Client) -> None:
        """The caller has checked the access token, whose holder may reach any listener."""
        if client.offer != frames.PROTOCOL.encode():
            raise InvalidArgument(
                f"this needs `Upgrade: {frames.PROTOCOL}`, which a proxy may have removed"
            )
        try:
            async with self._slot(sandbox, client), _dial(sandbox, port, loopback=True) as guest:
                await tunnel.carry(client, guest)
        except SandlotError:
            if not client.closed.done():
                raise

    def _is_credential(self, name: bytes, value: bytes) -> bool:
        """A guest's own API may use the same headers, so other values pass."""
        if name == b"x-access-token":
            claimed = Tokens.claimed_sandbox(value).decode("latin-1")
            return self._tokens.grants_access(claimed, value)
        return name == b"x-api-key" and self._keys.is_valid(value)

    @asynccontextmanager
    async def _slot(self, sandbox: Sandbox, client: Client) -> AsyncIterator[None]:
        """What runs inside is cancelled if the client leaves or the sandbox pauses or ends."""
        if self._open[sandbox.id] >= self._max_connections:
            raise LimitReached(
                f"sandbox {sandbox.id} already has {self._max_connections} connections to its "
                "ports (max_inbound_connections)"
            )
        self._open[sandbox.id] += 1
        cut_off = sandbox.cut_off
        ending, working = asyncio.create_task(cut_off.wait()), True

        def cancel(_cause: object) -> None:
            if working and not presence.expired():
                presence.reschedule(0)

        try:
            async with asyncio.timeout(None) as presence:
                ending.add_done_callback(cancel)
                client.closed.add_done_callback(cancel)
                yield
        except (TimeoutError, SandboxUnreachable):
            if sandbox.end_reason:
                raise SandboxGone(sandbox.id, sandbox.end_reason) from None
            if cut_off.is_set():
                why = f"the connection was interrupted by a pause or rollback of {sandbox.id}"
                raise Interrupted(why) from None
            if not client.closed.done():
                raise
        finally:
            working = False
            ending.cancel()
            client.closed.remove_done_callback(cancel)
            self._open[sandbox.id] -= 1
            if not self._open[sandbox.id]:
                del self._open[sandbox.id]


@asynccontextmanager
async def _dial(sandbox: Sandbox, port: int, loopback: bool) -> AsyncIterator[Stream]:
    try:
        async with asyncio.timeout(_DIAL_SECONDS):
            connection = await sandbox.machine.dial_port(port, loopback)
        stream = await Stream.of(connection)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise Unavailable("the server has run out of file descriptors") from None
        why = f"nothing listens on port {port}"
        if isinstance(error, TimeoutError):
            why = f"port {port} took no connection for {_DIAL_SECONDS} s"
        elif not loopback:
            why = f"nothing listens on 0.0.0.0:{port}, and exposeLocalhostPorts is false"
        # Programs written for E2B match on these words.
        raise SandboxUnreachable(f"the sandbox is running but port is not open: {why}") from None
    try:
        yield stream
    finally:
        stream.reset()


@cache
def _unverified() -> ssl.SSLContext:
    """The connection never leaves the guest, so there is nobody to impersonate it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _secure(guest: Stream, port: int) -> None:
    try:
        await guest.start_tls(_unverified(), "localhost")
    except OSError:
        raise SandboxUnreachable(f"port {port} is in httpsPorts, but did not speak TLS") from None
