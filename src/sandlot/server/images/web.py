"""An HTTP client for addresses that callers choose."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from ipaddress import IPv4Address
from pathlib import Path

import h11

from sandlot import __version__
from sandlot._shared.http import basic
from sandlot.server.egress import domains, lookups
from sandlot.server.egress.addresses import Guard
from sandlot.server.egress.dialer import Dialer, Target
from sandlot.server.egress.http import Side
from sandlot.server.egress.log import Failed
from sandlot.server.errors import (
    AddressNotAllowed,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    TooLarge,
    Unavailable,
)
from sandlot.server.images.saving import saving
from sandlot.server.images.urls import Url

MAX_REDIRECTS = 10
STALL_SECONDS = 60
_REDIRECTS = (301, 302, 303, 307, 308)


class Unreachable(Unavailable):
    """No connection was made."""


@dataclass(frozen=True, slots=True)
class Downloaded:
    sha256: str  # in hex
    modified: int | None  # seconds since 1970


def http_date(text: str) -> int | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None


@contextmanager
def _talking_to(url: Url) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Unavailable(f"{url.authority} stalled for {STALL_SECONDS} s") from None
    except (OSError, h11.ProtocolError):  # h11's text can quote a header
        raise Unavailable(f"{url.authority}'s answer was cut short, or was not HTTP") from None


class Response:
    def __init__(self, url: Url, head: h11.Response, side: Side) -> None:
        self.url = url  # after redirects
        self.status = head.status_code
        self._headers = head.headers
        self._side = side

    def header(self, name: str) -> str:
        values = (value for key, value in self._headers if key == name.encode())
        return b", ".join(values).decode(errors="replace")

    async def piece(self) -> bytes:
        """The next part of the body. Empty at its end."""
        with _talking_to(self.url):
            async with asyncio.timeout(STALL_SECONDS):
                event = await self._side.next()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def read(self, limit: int) -> bytes:
        """For a small body, all of which must come in the time that one piece may take."""
        body = bytearray()
        with _talking_to(self.url):
            async with asyncio.timeout(STALL_SECONDS):
                while piece := await self.piece():
                    body += piece
                    if len(body) > limit:
                        raise TooLarge(f"{self.url} is larger than {limit} bytes")
        return bytes(body)


class Web:
    def __init__(self, dialer: Dialer, guard: Guard) -> None:
        self._dialer = dialer
        self._guard = guard

    async def download(self, url: str, target: Path, max_bytes: int) -> Downloaded:
        """If it fails, it leaves no file."""
        asked = Url.parse(url)
        headers = {"authorization": basic(*asked.login)} if asked.login else {}
        too_large = TooLarge(f"{asked} is larger than {max_bytes} bytes")
        async with self.open(asked, headers) as response:
            if response.status != 200:
                kinds = {401: PermissionDenied, 403: PermissionDenied, 404: NotFound}
                kind = kinds.get(response.status, Unavailable)
                raise kind(f"{asked} answered with status {response.status}")
            if int(response.header("content-length") or 0) > max_bytes:
                raise too_large
            async with saving(target) as sink:
                while piece := await response.piece():
                    if sink.size + len(piece) > max_bytes:
                        raise too_large
                    await sink.add(piece)
                return Downloaded(await sink.finish(), http_date(response.header("last-modified")))

    @asynccontextmanager
    async def open(
        self,
        url: Url,
        headers: Mapping[str, str],
        *,
        post: bytes | None = None,
        exempt: bool = False,
    ) -> AsyncIterator[Response]:
        """A GET follows redirects. `exempt` lifts the guard, for a URL that the operator chose."""
        first = url
        for _ in range(MAX_REDIRECTS + 1):
            if url.origin != first.origin:
                headers = {key: value for key, value in headers.items() if key != "authorization"}
            async with self._exchange(url, headers, post, exempt) as response:
                location = response.header("location")
                if response.status not in _REDIRECTS or not location or post is not None:
                    yield response
                    return
            try:
                url = Url.parse(location, url.origin + url.target)
            except InvalidArgument as error:
                raise InvalidArgument(f"{first} redirects to a bad address: {error}") from None
            if (response.url.scheme, url.scheme) == ("https", "http"):
                raise PermissionDenied(f"{first} redirects from HTTPS to plain HTTP")
        raise InvalidArgument(f"{first} redirects more than {MAX_REDIRECTS} times")

    async def check(self, url: Url) -> None:
        """Refuses a URL that is known to be out of bounds. Each request checks again."""
        with suppress(Failed):
            await self._target(url, exempt=False)

    async def _target(self, url: Url, exempt: bool) -> Target:
        name = domains.normal(url.host)
        try:
            addresses = await lookups.by_the_host(name) if name else [IPv4Address(url.host)]
            if not addresses:
                raise Failed("it has no IPv4 address")
        except Failed:
            if not self._dialer.upstream:
                raise
            addresses = []  # in some offices only the proxy can resolve outside names
        for address in () if exempt else addresses:
            if why := self._guard.refusal(address, url.port):
                raise AddressNotAllowed(f"the server may not reach {url.authority}: {why}")
        return Target(url.port, addresses, name)

    @asynccontextmanager
    async def _exchange(
        self, url: Url, headers: Mapping[str, str], post: bytes | None, exempt: bool
    ) -> AsyncIterator[Response]:
        sent = {
            "host": url.authority,
            "user-agent": f"sandlot/{__version__}",
            "accept-encoding": "identity",
            **({} if post is None else {"content-length": str(len(post))}),
            **headers,
        }
        path, secure = url.target, url.scheme == "https"
        try:
            target = await self._target(url, exempt)
            proxy = self._dialer.upstream_for(target)
            forwarder = proxy if proxy and proxy.scheme.startswith("http") and not secure else None
            if forwarder:
                path, sent = url.origin + path, sent | forwarder.headers()
                stream = await self._dialer.dial_upstream(forwarder)
            else:
                stream = await self._dialer.dial(target, None, url.host if secure else None)
        except Failed as error:
            raise Unreachable(f"cannot reach {url.authority}: {error}") from None

        try:
            side = Side(stream, h11.CLIENT)
            with _talking_to(url):
                async with asyncio.timeout(STALL_SECONDS):
                    method = "GET" if post is None else "POST"
                    await side.send(
                        h11.Request(method=method, target=path, headers=[*sent.items()])
                    )
                    await side.send(h11.Data(post or b""))
                    while isinstance(head := await side.next(), h11.InformationalResponse):
                        pass
                if not isinstance(head, h11.Response):
                    raise ConnectionResetError
            response = Response(url, head, side)
            if forwarder and (response.status == 407 or response.header("x-squid-error")):
                # Its own error pages can quote the request, with the operator's password.
                raise Unreachable(f"the upstream proxy answered with status {response.status}")
            yield response
        finally:
            stream.reset()
