"""The addresses by which the world outside knows this server."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from sandlot.server.settings import Settings

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Site:
    domain: str  # what follows `<port>-<id>.`, with any port
    preview_scheme: str | None  # None if the operator has named no domain
    public_url: str | None
    grpc_port: int | None

    @classmethod
    def of(cls, settings: Settings, port: int, tls_port: int | None, grpc_port: int | None) -> Self:
        """The ports are those that were bound."""
        if settings.domain is None:
            return cls(f"localhost:{port}", None, settings.public_url, grpc_port)
        scheme, port = ("https", tls_port) if tls_port else ("http", port)
        if settings.public_url:
            public = urlsplit(settings.public_url)
            scheme, port = public.scheme, public.port or _DEFAULT_PORTS[public.scheme]
        domain = settings.domain if ":" in settings.domain else f"{settings.domain}:{port}"
        domain = domain.removesuffix(f":{_DEFAULT_PORTS[scheme]}")
        return cls(domain, scheme, settings.public_url, grpc_port)

    def is_https(self, host: str) -> bool:
        """Whether that is a preview's host, and previews have TLS, here or in a reverse proxy."""
        return self.preview_scheme == "https" and host.lower().endswith(f".{self.domain}")
