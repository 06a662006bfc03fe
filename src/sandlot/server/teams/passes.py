"""Credentials that stand in for an API key for a while: the dashboard's tickets and sessions."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from sandlot.server.model import SECOND, now
from sandlot.server.store import Store, values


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
        self._issued: dict[str, Pass] = {}  # oldest first

    def __len__(self) -> int:
        return len(self._issued)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Goes around `issue` and `end`."""
        yield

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


class SharedSessions(Passes):
    """In a cluster, the database has them too."""

    def __init__(self, store: Store, prefix: str, seconds: int, per_key: int) -> None:
        super().__init__(prefix, seconds, per_key)
        self._store = store
        self._changing = store.lock("sessions")
        self._replace_all(store.run_now(values.load, "sessions"), None)
        store.follow("sessions", lambda each, _: values.load(each, "sessions"), self._replace_all)

    def _replace_all(self, stored: dict[str, Any], _changed: object) -> None:
        passes = ((digest, Pass(*fields)) for digest, fields in stored.items())
        self._issued = dict(sorted(passes, key=lambda each: each[1].expires_at))

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        async with self._changing:
            before = dict(self._issued)
            yield
            after, self._issued = self._issued, before
            added = {x: each for x, each in after.items() if x not in before}
            await self._store.run(values.change, "sessions", added, before.keys() - after.keys())
            self._issued = after


def _hash(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
