"""Credentials that stand in for an API key for a while: the dashboard's tickets and sessions."""

import hashlib
import secrets
from collections.abc import Callable
from typing import NamedTuple

from sandlot.server.model import SECOND, now


class Pass(NamedTuple):
    key_digest: str
    team_id: str  # for which its key was acting
    expires_at: int


class Passes:
    """In memory only, and by hash, so that the time of a lookup says nothing about any of them."""

    def __init__(
        self, prefix: str, seconds: int, per_key: int, clock: Callable[[], int] = now
    ) -> None:
        self._prefix = prefix
        self._seconds = seconds
        self._per_key = per_key
        self._clock = clock
        self._issued: dict[bytes, Pass] = {}  # oldest first

    def __len__(self) -> int:
        return len(self._issued)

    def issue(self, key_digest: str, team_id: str) -> tuple[str, Pass]:
        """A key that has too many loses its own oldest, and never another key's."""
        time = self._clock()
        self._issued = {x: each for x, each in self._issued.items() if each.expires_at > time}
        own = [x for x, each in self._issued.items() if each.key_digest == key_digest]
        if len(own) >= self._per_key:
            del self._issued[own[0]]
        secret = f"{self._prefix}{secrets.token_hex(24)}"
        issued = Pass(key_digest, team_id, time + self._seconds * SECOND)
        self._issued[_hash(secret.encode())] = issued
        return secret, issued

    def resembles(self, secret: bytes) -> bool:
        return secret.startswith(self._prefix.encode())

    def find(self, secret: bytes) -> Pass | None:
        found = self._issued.get(_hash(secret)) if self.resembles(secret) else None
        return found if found and found.expires_at > self._clock() else None

    def end(self, secret: bytes) -> None:
        self._issued.pop(_hash(secret), None)


def _hash(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
