"""Opening a connection: directly, or through an HTTP or SOCKS5 proxy."""

from sandlot._async.native.backend import AsyncSocket
from sandlot._async.net.stream import AsyncStream
from sandlot._shared.http import Broken, Proxy, Refused, Route, Stalled, Unconnected

_PROXY_HINT = "Check the `proxy` option or the proxy variables, or add the server to NO_PROXY."
_MAX_PROXY_REPLY = 64 << 10


async def dial(route: Route, timeout: float | None) -> AsyncStream:
    proxy, first = route.proxy, route.proxy or route
    stream: AsyncStream = await AsyncSocket.connect(first.host, first.port, timeout)
    try:
        if proxy and proxy.scheme == "https":
            stream = await _secure(stream, proxy.host, "http/1.1", timeout)
        if proxy and not route.forwarded:
            tunnel = _socks if proxy.scheme.startswith("socks") else _connect
            await tunnel(stream, route, proxy, timeout)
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


async def _more(stream: AsyncStream, so_far: bytes, timeout: float | None) -> bytes:
    if len(so_far) > _MAX_PROXY_REPLY or not (data := await stream.read(timeout)):
        raise Broken("the proxy gave no proper answer")
    return so_far + data


async def _connect(stream: AsyncStream, route: Route, proxy: Proxy, timeout: float | None) -> None:
    headers = {"host": route.address, **proxy.headers()}
    lines = [f"CONNECT {route.address} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    await stream.write("\r\n".join(lines).encode(), timeout)
    reply = b""
    while b"\r\n\r\n" not in reply:
        reply = await _more(stream, reply, timeout)
    status = reply[9:12].decode("latin-1")
    if status.startswith("5"):
        raise Broken(f"the proxy answered with status {status!r}")
    if not status.startswith("2"):
        raise Refused(f"the proxy answered with status {status!r}", _PROXY_HINT)


async def _socks(stream: AsyncStream, route: Route, proxy: Proxy, timeout: float | None) -> None:
    """RFC 1928 and RFC 1929. The proxy resolves the name."""

    async def ask(*fields: bytes) -> bytes:
        await stream.write(b"".join(fields), timeout)
        reply = b""
        while len(reply) < 2:
            reply = await _more(stream, reply, timeout)
        return reply

    def counted(text: str) -> bytes:
        if len(data := text.encode()) > 255:
            raise Refused("SOCKS5 takes no name or password over 255 bytes", _PROXY_HINT)
        return bytes([len(data)]) + data

    method = (await ask(b"\5\2\0\2" if proxy.credentials else b"\5\1\0"))[1]
    if method == 2 and proxy.credentials:
        method = (await ask(b"\1", *map(counted, proxy.credentials)))[1]
    if method != 0:
        raise Refused("the proxy wants another name or password", _PROXY_HINT)
    reply = await ask(b"\5\1\0\3", counted(route.host), route.port.to_bytes(2))
    if reply[1] != 0:
        raise Broken(f"the proxy could not connect (SOCKS5 reply {reply[1]})")
    while len(reply) < 5 or len(reply) < 6 + {1: 4, 4: 16}.get(reply[3], 1 + reply[4]):
        reply = await _more(stream, reply, timeout)
