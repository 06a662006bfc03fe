"""How a registry asks for a login."""

import re
from dataclasses import dataclass
from typing import Self

from sandlot.server.errors import InvalidArgument, PermissionDenied
from sandlot.server.images.urls import Url
from sandlot.server.images.web import Response

_MAX_LENGTH = 4096
_BEARER = re.compile(r"(?:^|,) *bearer (.*)", re.IGNORECASE)
_PARAMETER = re.compile(r'\b(\w+) *= *(?:"([^"]*)"|([^ ,]*))')


@dataclass(frozen=True, slots=True)
class Challenge:
    realm: Url | None  # the token server; None if it wants the password itself
    service: str | None = None
    scope: str | None = None

    @classmethod
    def of(cls, response: Response) -> Self | None:
        header, asker = response.header("www-authenticate")[:_MAX_LENGTH], response.url
        if response.status != 401 or not header:
            return None
        if not (bearer := _BEARER.search(header)):
            return cls(None)
        given: dict[str, str] = {}
        for name, quoted, bare in _PARAMETER.findall(bearer[1]):
            given.setdefault(name.lower(), quoted or bare)
        try:
            realm = Url.parse(given.get("realm", ""))
        except InvalidArgument:
            raise InvalidArgument(f"{asker.authority} names no valid token server") from None
        if (asker.scheme, realm.scheme) == ("https", "http"):
            raise PermissionDenied(f"{asker.authority} names a token server that lacks HTTPS")
        return cls(realm, given.get("service"), given.get("scope"))
