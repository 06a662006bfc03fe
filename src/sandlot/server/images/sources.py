"""Where an image may be had: the operator's mirrors, then its own registry."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sandlot._local import SetupError
from sandlot.server.errors import InvalidArgument
from sandlot.server.images.credentials import Basic, Credentials
from sandlot.server.images.reference import DOCKER_HUB, Reference, registry_name
from sandlot.server.images.urls import Url

_MIRROR_HINT = (
    "Each entry is like https://mirror.example, for Docker Hub, or "
    "ghcr.io=https://mirror.example/prefix."
)


@dataclass(frozen=True, slots=True)
class Source:
    """One repository on one server."""

    authority: str
    schemes: tuple[str, ...]  # in the order to try
    repository: str
    credentials: Credentials | None
    is_mirror: bool


class Sources:
    def __init__(self, mirrors: Sequence[str], insecure: Sequence[str]) -> None:
        self._insecure = set(map(registry_name, insecure))
        if None in self._insecure:
            raise SetupError(
                "insecure_registries has an entry that is not a host with an optional port",
                "Each entry is like registry.corp.example:5000, with no scheme.",
            )
        self._mirrors = [self._mirror(entry, number) for number, entry in enumerate(mirrors, 1)]

    def _may_be_plain(self, authority: str) -> bool:
        loopback = re.fullmatch(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?", authority)
        return bool(loopback) or authority in self._insecure

    def _mirror(self, entry: str, number: int) -> tuple[str, Url, Basic | None]:
        which = f"entry {number} of registry_mirrors"  # it may hold a password
        named = re.fullmatch(r"([^=/]*)=(.*)", entry)
        registry, address = (registry_name(named[1]), named[2]) if named else (DOCKER_HUB, entry)
        try:
            url = Url.parse(address)
            login = Basic(*url.login) if url.login else None
        except InvalidArgument as error:
            raise SetupError(f"{which} is not valid: {error}", _MIRROR_HINT) from None
        if not registry or not re.fullmatch(r"(/[a-z0-9][a-z0-9._-]*)*/?", url.target):
            raise SetupError(f"{which} has a bad registry or prefix", _MIRROR_HINT)
        spellings = url.authority, f"{url.host}:{url.port}"
        if url.scheme == "http" and not any(map(self._may_be_plain, spellings)):
            raise SetupError(
                f"{which} uses plain HTTP",
                f"Use https://, or add {url.authority} to insecure_registries.",
            )
        return registry, url, login

    def of(self, reference: Reference, credentials: Credentials | None) -> list[Source]:
        registry, repository = reference.registry, reference.repository
        mirrors = [
            Source(
                url.authority,
                (url.scheme,),
                f"{url.target.strip('/')}/{repository}".lstrip("/"),
                login,
                is_mirror=True,
            )
            for mirrored, url, login in self._mirrors
            if mirrored == registry
        ]
        authority = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        plain = self._may_be_plain(registry) or (
            ":" not in registry and f"{registry}:80" in self._insecure
        )
        schemes = ("https", "http") if plain else ("https",)
        return [*mirrors, Source(authority, schemes, repository, credentials, is_mirror=False)]
