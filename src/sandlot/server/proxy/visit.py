"""One HTTP request for a sandbox's port."""

import string
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from starlette.types import Scope

from sandlot.server.egress.http import Headers
from sandlot.server.proxy.client import CLIENT, Client
from sandlot.server.proxy.site import Site


@dataclass(frozen=True, slots=True)
class Visit:
    port: int
    by_host: bool  # if not, it came by the routing headers, and so on the API's own origin
    method: str
    target: bytes
    headers: Headers  # with names in lower case
    host: bytes
    secure: bool  # as the browser sees it, which may be through a reverse proxy
    peer: str
    client: Client

    @classmethod
    def of(cls, scope: Scope, port: int, by_host: bool, site: Site) -> Self:
        host = dict(scope["headers"]).get(b"host") or b"localhost:%d" % port
        query = scope["query_string"]
        target = scope["raw_path"] + (b"?" + query if query else b"")
        return cls(
            port=port,
            by_host=by_host,
            method=scope["method"],
            target=quote(target, safe=string.punctuation).encode(),
            headers=list(scope["headers"]),
            host=host,
            secure=scope["scheme"] == "https" or site.is_https(host.decode("latin-1")),
            peer=scope["client"][0] if scope["client"] else "unknown",
            client=scope[CLIENT],
        )

    def header(self, name: bytes) -> bytes | None:
        return next((value for key, value in self.headers if key == name), None)
