"""An image's name, as Docker reads it."""

import re
from dataclasses import dataclass
from typing import Self

from sandlot.server.errors import InvalidArgument

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
MAX_NAME = 255

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_REGISTRY = re.compile(rf"{_LABEL}(?:\.{_LABEL})*(?::([0-9]{{1,5}}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


def registry_name(text: str) -> str | None:
    """A host with an optional port, in its usual spelling. None if it is not one."""
    match = _REGISTRY.fullmatch(text.lower()) if text.isascii() else None
    if not match or not 0 < int(match[1] or 1) < 65536:
        return None
    return DOCKER_HUB if match[0] in _HUB_ALIASES else match[0]


@dataclass(frozen=True, slots=True)
class Reference:
    registry: str
    repository: str
    tag: str | None  # None only beside a digest
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        def refusal(why: str) -> InvalidArgument:
            # What stands before an @ may be a password.
            shown = "that" if re.search(r"@(?!sha\d+:)", text) else repr(text[:100])
            return InvalidArgument(f"{shown} is not an image's name: {why}")

        if "://" in text:
            raise refusal("leave out the scheme, as in ghcr.io/owner/image:tag")
        name, at, digest = text.partition("@")
        if at and not DIGEST.fullmatch(digest):
            raise refusal("after @ must come sha256: and 64 lower-case hex digits")
        tag = None
        if ":" in name.rpartition("/")[2]:
            name, _, tag = name.rpartition(":")
            if not _TAG.fullmatch(tag):
                raise refusal("a tag is 1 to 128 letters, digits, _ . or -, and . or - not first")
        if len(name) > MAX_NAME:
            raise refusal(f"it can have at most {MAX_NAME} characters before the tag")

        first, slash, repository = name.partition("/")
        if not slash or not re.search(r"[.:A-Z]|^localhost$", first):
            first, repository = DOCKER_HUB, name
        if not (registry := registry_name(first)):
            raise refusal("a registry is a host's name or IPv4 address, with an optional :port")
        if not all(map(_COMPONENT.fullmatch, repository.split("/"))):
            raise refusal("a repository is lower-case letters and digits, joined by / . _ or -")
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, tag or (None if at else "latest"), digest or None)

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return f"{self.registry}/{self.repository}{tag}{digest}"
