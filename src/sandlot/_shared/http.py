"""Where a request goes, and how a connection fails."""

import base64
import ipaddress
import os
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from sandlot._local import SetupError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_PROXY_VARIABLES = [f"{scheme}_proxy" for scheme in ("http", "https", "all")]
_PROXY_VARIABLES += [name.upper() for name in _PROXY_VARIABLES]


class Broken(Exception):
    """A connection failed. Unlike an OSError, this never comes from the caller's own files."""


class Unconnected(Broken):
    """Nothing of the request was sent."""


class Stalled(Broken):
    """The other side was silent for too long."""


class Refused(Broken):
    """Trying again would not help: a certificate is bad, or a proxy says no."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    credentials: tuple[str, str] | None

    def headers(self) -> dict[str, str]:
        return {"proxy-authorization": basic(*self.credentials)} if self.credentials else {}


class Route(NamedTuple):
    """Requests with the same route can share a connection."""

    scheme: str
    host: str
    port: int
    prefix: str  # of every path
    proxy: Proxy | None
    grpc: bool = False

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def forwarded(self) -> bool:
        """Whether the proxy reads the requests, instead of making a tunnel for them."""
        return self.scheme == "http" and self.proxy is not None and "http" in self.proxy.scheme


def basic(user: str, password: str = "") -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def segment(text: str) -> str:
    return quote(text, safe="")


def query(**parameters: object) -> str:
    pairs = [f"{k}={quote(str(v), safe='/')}" for k, v in parameters.items() if v is not None]
    return "?" + "&".join(pairs) if pairs else ""


def route_to(url: str, proxy: Any) -> Route:
    route = _direct(url)
    if not (proxy or is_loopback(route.host)) and any(map(os.environ.get, _PROXY_VARIABLES)):
        from urllib.request import getproxies, proxy_bypass  # slow to import

        if not proxy_bypass(route.authority):
            proxy = getproxies().get(route.scheme) or getproxies().get("all")
    return route._replace(proxy=parse_proxy(proxy)) if proxy else route


@lru_cache(maxsize=64)
def _direct(url: str) -> Route:
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        host = host if host.isascii() else host.encode("idna").decode()
    except UnicodeError as error:
        raise SetupError(f"{host} is not a host's name") from error
    port = parts.port or _DEFAULT_PORTS[parts.scheme]
    return Route(parts.scheme, host, port, quote(parts.path, safe="/%"), None)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_proxy(proxy: Any) -> Proxy:
    url = str(getattr(proxy, "url", proxy))
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
        if not parts.hostname:
            raise ValueError
    except (ValueError, KeyError):  # the URL may hold a password, so it is not shown
        raise SetupError(
            "the proxy's address is not usable",
            "Write it as http://HOST:PORT. https, socks5 and socks5h work too.",
        ) from None
    in_url = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return Proxy(parts.scheme, parts.hostname, port, getattr(proxy, "auth", None) or in_url)
