"""The URLs that builds fetch, and that webhooks are posted to."""

import re
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Self
from urllib.parse import quote, unquote, urljoin, urlsplit

from sandlot.server.egress import domains
from sandlot.server.errors import InvalidArgument

MAX_URL = 16 << 10
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Url:
    scheme: str
    host: str
    port: int
    target: str = field(repr=False)  # the path and the query, which may hold a signature
    login: tuple[str, str] | None = field(repr=False)

    @classmethod
    def parse(cls, text: str, base: str = "") -> Self:
        """The error does not quote it, since it may hold a password."""
        try:
            if len(text) > MAX_URL:
                raise ValueError
            parts = urlsplit(urljoin(base, text))
            host = domains.normal(parts.hostname or "") or str(IPv4Address(parts.hostname))
            usual = _PORTS[parts.scheme]
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            target = re.sub(r"[^!-~]+", lambda match: quote(match[0]), target)
            login = unquote(parts.username or ""), unquote(parts.password or "")
            "".join(login).encode()
            return cls(
                parts.scheme, host, parts.port or usual, target, login if any(login) else None
            )
        except (ValueError, KeyError):
            raise InvalidArgument(
                "a URL must begin with http:// or https:// and a host's name or IPv4 address, "
                f"and have at most {MAX_URL} characters"
            ) from None

    @property
    def authority(self) -> str:
        return self.host if self.port == _PORTS[self.scheme] else f"{self.host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def __str__(self) -> str:
        """Without what may be secret."""
        return self.origin + self.target.partition("?")[0][:200]
