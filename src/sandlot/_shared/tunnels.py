"""Asking a proxy for a tunnel, apart from any I/O. The server's egress uses these too."""

import ipaddress
from collections.abc import Generator
from typing import NamedTuple

from sandlot._shared.http import Broken, Proxy, Refused

_HINT = "Check the `proxy` option or the proxy variables, or add the server to NO_PROXY."
_MAX_REPLY = 16 << 10


class Step(NamedTuple):
    """Send this, then read exactly that many bytes: what follows them is the tunnel's."""

    send: bytes
    expect: int


Handshake = Generator[Step, bytes, None]


def advance(handshake: Handshake, answer: bytes) -> Step | None:
    """Give it no answer at first. None once the tunnel is open. Raises `Broken`."""
    try:
        return handshake.send(answer) if answer else next(handshake)
    except StopIteration:
        return None


def through(proxy: Proxy, host: str, port: int) -> Handshake:
    if proxy.scheme.startswith("socks"):
        return socks5(host, port, proxy.credentials)
    return _connect(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", proxy)


def _connect(address: str, proxy: Proxy) -> Handshake:
    headers = {"host": address, **proxy.headers()}
    lines = [f"CONNECT {address} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    reply = yield Step("\r\n".join(lines).encode(), len("HTTP/1.1 200"))
    if not (status := reply[-3:].decode("latin-1")).startswith("2"):
        message = f"the proxy answered with status {status!r}"
        raise Broken(message) if status.startswith("5") else Refused(message, _HINT)
    while not reply.endswith(b"\r\n\r\n"):
        if len(reply) > _MAX_REPLY:
            raise Broken("the proxy gave no proper answer")
        reply += yield Step(b"", 1)


def _counted(text: str) -> bytes:
    if len(data := text.encode()) > 255:
        raise Refused("SOCKS5 takes no name or password over 255 bytes", _HINT)
    return bytes([len(data)]) + data


def socks5(host: str, port: int, credentials: tuple[str, str] | None) -> Handshake:
    """RFC 1928 and RFC 1929. The proxy resolves a name."""
    method = (yield Step(b"\5\2\0\2" if credentials else b"\5\1\0", 2))[1]
    if method == 2 and credentials:
        method = (yield Step(b"\1" + b"".join(map(_counted, credentials)), 2))[1]
    if method != 0:
        raise Refused("the proxy wants another name or password", _HINT)
    try:
        address = ipaddress.ip_address(host)
        destination = (b"\1" if address.version == 4 else b"\4") + address.packed
    except ValueError:
        destination = b"\3" + _counted(host)
    reply = yield Step(b"\5\1\0" + destination + port.to_bytes(2), 5)
    if reply[1] != 0:
        raise Broken(f"the proxy could not connect (SOCKS5 reply {reply[1]})")
    yield Step(b"", {1: 3, 4: 15}.get(reply[3], reply[4]) + 2)
