# Generated from _async/net/dial.py by scripts/generate. Do not edit.
"""Opening a connection: directly, or through an HTTP or SOCKS5 proxy."""

from sandlot._shared.http import Broken, Proxy, Refused, Route, Stalled, Unconnected
from sandlot._sync.native.backend import Socket
from sandlot._sync.net.stream import Stream

_PROXY_HINT = "Check the `proxy` option or the proxy variables, or add the server to NO_PROXY."
_MAX_PROXY_REPLY = 64 << 10


def dial(route: Route, timeout: float | None) -> Stream:
    proxy, first = route.proxy, route.proxy or route
    stream: Stream = Socket.connect(first.host, first.port, timeout)
    try:
        if proxy and proxy.scheme == "https":
            stream = _secure(stream, proxy.host, "http/1.1", timeout)
        if proxy and not route.forwarded:
            tunnel = _socks if proxy.scheme.startswith("socks") else _connect
            tunnel(stream, route, proxy, timeout)
        if route.scheme == "https":
            stream = _secure(stream, route.host, "h2" if route.grpc else "http/1.1", timeout)
    except BaseException as error:
        stream.close()
        if isinstance(error, Broken) and not isinstance(error, Refused | Stalled):
            raise Unconnected(str(error)) from error
        raise
    return stream


def _secure(stream: Stream, host: str, protocol: str, timeout: float | None) -> Stream:
    from sandlot._sync.net.tls import Tls  # slow to import

    return Tls.start(stream, host, protocol, timeout)


def _more(stream: Stream, so_far: bytes, timeout: float | None) -> bytes:
    if len(so_far) > _MAX_PROXY_REPLY or not (data := stream.read(timeout)):
        raise Broken("the proxy gave no proper answer")
    return so_far + data


def _connect(stream: Stream, route: Route, proxy: Proxy, timeout: float | None) -> None:
    headers = {"host": route.address, **proxy.headers()}
    lines = [f"CONNECT {route.address} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    stream.write("\r\n".join(lines).encode(), timeout)
    reply = b""
    while b"\r\n\r\n" not in reply:
        reply = _more(stream, reply, timeout)
    status = reply[9:12].decode("latin-1")
    if status.startswith("5"):
        raise Broken(f"the proxy answered with status {status!r}")
    if not status.startswith("2"):
        raise Refused(f"the proxy answered with status {status!r}", _PROXY_HINT)


def _socks(stream: Stream, route: Route, proxy: Proxy, timeout: float | None) -> None:
    """RFC 1928 and RFC 1929. The proxy resolves the name."""

    def ask(*fields: bytes) -> bytes:
        stream.write(b"".join(fields), timeout)
        reply = b""
        while len(reply) < 2:
            reply = _more(stream, reply, timeout)
        return reply

    def counted(text: str) -> bytes:
        if len(data := text.encode()) > 255:
            raise Refused("SOCKS5 takes no name or password over 255 bytes", _PROXY_HINT)
        return bytes([len(data)]) + data

    method = (ask(b"\5\2\0\2" if proxy.credentials else b"\5\1\0"))[1]
    if method == 2 and proxy.credentials:
        method = (ask(b"\1", *map(counted, proxy.credentials)))[1]
    if method != 0:
        raise Refused("the proxy wants another name or password", _PROXY_HINT)
    reply = ask(b"\5\1\0\3", counted(route.host), route.port.to_bytes(2))
    if reply[1] != 0:
        raise Broken(f"the proxy could not connect (SOCKS5 reply {reply[1]})")
    while len(reply) < 5 or len(reply) < 6 + {1: 4, 4: 16}.get(reply[3], 1 + reply[4]):
        reply = _more(stream, reply, timeout)
