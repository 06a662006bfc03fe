"""The host name in a connection's first bytes, which are left unread."""

import asyncio
import re
import socket
import ssl
import sys
from contextlib import suppress

from sandlot.server.egress import domains

_MAX_BYTES = 32 << 10
_HOST = re.compile(rb"\r\nhost:[ \t]*([^\r\n]*?)(?::80)?[ \t]*(?=\r\n)", re.IGNORECASE)


class _Hello(ssl.SSLObject):
    wanted: str | None = None


def _stop_at_the_name(
    hello: ssl.SSLObject | ssl.SSLSocket, name: str | None, context: object
) -> int:
    assert isinstance(hello, _Hello)
    hello.wanted = name
    return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE


_reader = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
_reader.sslobject_class = _Hello
_reader.sni_callback = _stop_at_the_name


def server_name(data: bytes) -> str | None:
    """From a TLS hello: None if more is needed, and empty if it has none."""
    incoming = ssl.MemoryBIO()
    incoming.write(data)
    hello = _reader.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    assert isinstance(hello, _Hello)
    # For a name that is not ASCII, ssl would print a traceback, so a guest could flood the log.
    usual, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        hello.do_handshake()
    except ssl.SSLWantReadError:
        return None
    except ssl.SSLError:
        pass
    finally:
        sys.unraisablehook = usual
    return domains.normal(hello.wanted or "") or ""


def host_header(data: bytes) -> str | None:
    """From an HTTP request: None if more is needed, and empty unless it has exactly one."""
    head, ended, _ = data.partition(b"\r\n\r\n")
    if not ended:
        return None
    hosts = _HOST.findall(head + b"\r\n")
    return (len(hosts) == 1 and domains.normal(hosts[0].decode("latin-1"))) or ""


async def sniff(connection: socket.socket, port: int, seconds: float) -> str | None:
    parse, seen = server_name if port == 443 else host_header, 0
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for _ in range(64):
                    ready.clear()
                    await ready.wait()
                    try:
                        data = connection.recv(_MAX_BYTES, socket.MSG_PEEK)
                    except BlockingIOError:
                        continue
                    if (name := parse(data)) is not None or len(data) in (seen, _MAX_BYTES):
                        return name or None
                    # What was peeked at is still there, and would keep the socket readable.
                    seen = len(data)
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, seen + 1)
        return None
    finally:
        loop.remove_reader(connection.fileno())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
