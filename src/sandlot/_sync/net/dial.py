# Generated from _async/net/dial.py by scripts/generate. Do not edit.
"""Opening a connection: directly, or through an HTTP or SOCKS5 proxy."""

from sandlot._shared import tunnels
from sandlot._shared.http import Broken, Refused, Route, Stalled, Unconnected
from sandlot._sync.native.backend import Socket
from sandlot._sync.net.stream import Stream


def dial(route: Route, timeout: float | None, tunnel: bool = False) -> Stream:
    """With `tunnel`, a proxy is asked for one even where it could forward requests."""
    proxy, first = route.proxy, route.proxy or route
    stream: Stream = Socket.connect(first.host, first.port, timeout)
    try:
        if proxy and proxy.scheme == "https":
            stream = _secure(stream, proxy.host, "http/1.1", timeout)
        if proxy and (tunnel or not route.forwarded):
            _shake(stream, tunnels.through(proxy, route.host, route.port), timeout)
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


def _shake(stream: Stream, handshake: tunnels.Handshake, timeout: float | None) -> None:
    """The server never speaks first, so nothing of the tunnel's is read by mistake."""
    answer = unread = b""
    while step := tunnels.advance(handshake, answer):
        if step.send:
            stream.write(step.send, timeout)
        while len(unread) < step.expect:
            if not (data := stream.read(timeout)):
                raise Broken("the proxy hung up")
            unread += data
        answer, unread = unread[: step.expect], unread[step.expect :]
