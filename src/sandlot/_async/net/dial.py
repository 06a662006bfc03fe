"""Opening a connection: directly, or through an HTTP or SOCKS5 proxy."""

from sandlot._async.native.backend import AsyncSocket
from sandlot._async.net.stream import AsyncStream
from sandlot._shared import tunnels
from sandlot._shared.http import Broken, Refused, Route, Stalled, Unconnected


async def dial(route: Route, timeout: float | None, tunnel: bool = False) -> AsyncStream:
    """With `tunnel`, a proxy is asked for one even where it could forward requests."""
    proxy, first = route.proxy, route.proxy or route
    stream: AsyncStream = await AsyncSocket.connect(first.host, first.port, timeout)
    try:
        if proxy and proxy.scheme == "https":
            stream = await _secure(stream, proxy.host, "http/1.1", timeout)
        if proxy and (tunnel or not route.forwarded):
            await _shake(stream, tunnels.through(proxy, route.host, route.port), timeout)
        if route.scheme == "https":
            stream = await _secure(stream, route.host, "h2" if route.grpc else "http/1.1", timeout)
    except BaseException as error:
        stream.close()
        if isinstance(error, Broken) and not isinstance(error, Refused | Stalled):
            raise Unconnected(str(error)) from error
        raise
    return stream


async def _secure(
    stream: AsyncStream, host: str, protocol: str, timeout: float | None
) -> AsyncStream:
    from sandlot._async.net.tls import AsyncTls  # slow to import

    return await AsyncTls.start(stream, host, protocol, timeout)


async def _shake(stream: AsyncStream, handshake: tunnels.Handshake, timeout: float | None) -> None:
    """The server never speaks first, so nothing of the tunnel's is read by mistake."""
    answer = unread = b""
    while step := tunnels.advance(handshake, answer):
        if step.send:
            await stream.write(step.send, timeout)
        while len(unread) < step.expect:
            if not (data := await stream.read(timeout)):
                raise Broken("the proxy hung up")
            unread += data
        answer, unread = unread[: step.expect], unread[step.expect :]
