"""API keys. The database holds only their hashes."""

import hashlib
import os
import secrets
from dataclasses import dataclass, replace
from functools import partial

from sandlot._local import SetupError
from sandlot.server.calls import CALL
from sandlot.server.errors import (
    AdminRequired,
    InvalidArgument,
    NotFound,
    Unauthenticated,
    WrongState,
)
from sandlot.server.folder import DataFolder
from sandlot.server.model import now
from sandlot.server.store import Store
from sandlot.server.store import keys as rows
from sandlot.server.teams.directory import Teams
from sandlot.server.teams.passes import Passes, SharedSessions
from sandlot.server.teams.rates import Rates, spend_across_nodes
from sandlot.server.tenancy import DEFAULT_TEAM, ApiKey

MAX_KEYS = 1000  # of a team
MAX_NAME = 128
_LOCAL_KEY = "local"
_MIN_KEY_LENGTH = 32


@dataclass(frozen=True, slots=True)
class Caller:
    key: ApiKey
    team_id: str  # its key's, or the one that an administrator acts for

    def require_admin(self, to: str) -> None:
        if not self.key.admin:
            raise AdminRequired(f"only an administrator's key can {to}")


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _new_key() -> str:
    return f"e2b_{secrets.token_hex(20)}"  # older E2B clients refuse a key of any other shape


def _record(key: bytes, key_id: str, team_id: str, name: str, admin: bool) -> ApiKey:
    return ApiKey(key_id, team_id, _digest(key), now(), name, admin, key[-4:].decode("latin-1"))


def _local_key(folder: DataFolder) -> bytes:
    """The key file is the truth about the local key: deleting it has a new one made."""
    if not folder.api_key.exists():
        folder.write(folder.api_key, f"{_new_key()}\n".encode())
        if "SUDO_UID" in os.environ:
            os.chown(folder.api_key, int(os.environ["SUDO_UID"]), -1)
    if len(key := folder.api_key.read_bytes().strip()) < _MIN_KEY_LENGTH:
        raise SetupError(f"{folder.api_key} holds no usable key", "Delete it to get a new one.")
    return key


class Keys:
    """The methods that change something must not be cancelled."""

    def __init__(self, folder: DataFolder, store: Store, teams: Teams) -> None:
        self._store = store
        self._teams = teams
        self._rates = Rates()
        self.tickets = Passes("ticket_", seconds=120, per_key=16)
        sessions = partial(SharedSessions, store) if store.shared else Passes
        self.sessions: Passes = sessions("session_", seconds=12 * 3600, per_key=64)
        local = _record(_local_key(folder), _LOCAL_KEY, DEFAULT_TEAM, _LOCAL_KEY, admin=True)
        store.run_now(rows.put, local)
        self._replace_all(store.run_now(rows.load), None)
        store.follow("keys", lambda connection, _: rows.load(connection), self._replace_all)
        self._used: dict[str, int] = {}  # by id
        self._unsaved: set[str] = set()
        teams.on_delete.append(self._forget_team)

    def _replace_all(self, keys: list[ApiKey], _changed: object) -> None:
        self._by_digest = {each.digest: each for each in keys}

    def _forget_team(self, team_id: str) -> None:
        self._by_digest = {x.digest: x for x in self._by_digest.values() if x.team_id != team_id}
        self._rates.forget(team_id)

    def is_valid(self, key: bytes) -> bool:
        return _digest(key) in self._by_digest or bool(self.sessions.find(key))

    def _identify(self, given: bytes, take_ticket: bool) -> Caller:
        """The lookup is by hash, so its timing says nothing about any key."""
        if key := self._by_digest.get(_digest(given)):
            return Caller(key, key.team_id)
        if self.sessions.resembles(given):
            if (session := self.sessions.find(given)) and session.key_digest in self._by_digest:
                key = self._by_digest[session.key_digest]
                return Caller(key, key.team_id)
            raise Unauthenticated("the dashboard session has ended; sign in again")
        if take_ticket and self.tickets.resembles(given):
            if (ticket := self.tickets.find(given)) and ticket.key_digest in self._by_digest:
                return Caller(self._by_digest[ticket.key_digest], ticket.team_id)
            raise Unauthenticated(
                "the link has been used or has expired; `sandlot dashboard` makes another"
            )
        raise Unauthenticated("the API key is not valid for this server; `sandlot env` prints it")

    def admit(self, headers: dict[bytes, bytes], take_ticket: bool = False) -> Caller:
        """A dashboard session counts as its key. So does a ticket, once, if `take_ticket`."""
        if not (given := headers.get(b"x-api-key")):
            raise Unauthenticated("an API key is needed in X-API-Key; `sandlot env` prints it")
        caller = self._identify(given, take_ticket)
        key = caller.key
        if team_id := headers.get(b"sandlot-team"):
            caller = Caller(key, team_id.decode("latin-1"))
        if call := CALL.get():
            call.key_id, call.team_id = key.id, key.team_id
        self._used[key.id] = now()
        self._unsaved.add(key.id)
        # An administrator could otherwise not raise a limit that was set too low.
        if not (key.admin or self._store.shared):
            self._rates.spend(self._teams.get(key.team_id))
        if caller.team_id != key.team_id:
            caller.require_admin("act for another team")
            self._teams.get(caller.team_id)
            if call:
                call.team_id = caller.team_id
        if take_ticket:
            self.tickets.end(given)
        return caller

    async def admit_to_cluster(self, headers: dict[bytes, bytes]) -> Caller:
        """At the node where a request arrives. The one that serves it calls `admit` too."""
        if not (caller := self.admit(headers)).key.admin:
            await spend_across_nodes(self._store, self._teams.get(caller.key.team_id))
        return caller

    def of_team(self, team_id: str | None) -> list[ApiKey]:
        """Of all teams for None. Oldest first."""
        found = (each for each in self._by_digest.values() if team_id in (None, each.team_id))
        return [
            replace(each, used_at=max(self._used.get(each.id, 0), each.used_at or 0) or None)
            for each in found
        ]

    async def create(self, team_id: str, name: str, admin: bool) -> tuple[ApiKey, str]:
        """Returns the key itself too, which nothing keeps."""
        if len(name) > MAX_NAME or not name.isprintable():
            raise InvalidArgument(f"a key's name is at most {MAX_NAME} printable characters")
        async with self._teams.changing:
            if len(self.of_team(self._teams.get(team_id).id)) >= MAX_KEYS:
                raise InvalidArgument(f"a team can have at most {MAX_KEYS:,} keys; revoke some")
            key = _new_key()
            record = _record(key.encode(), f"key_{secrets.token_hex(10)}", team_id, name, admin)
            await self._store.run_durably(rows.insert, record)
            self._by_digest[record.digest] = record
        return record, key

    async def revoke(self, key_id: str) -> None:
        if key_id == _LOCAL_KEY:
            raise WrongState(
                "the local key cannot be revoked; to replace it, delete its file in the data "
                "folder and restart the server"
            )
        async with self._teams.changing:
            if not (key := next((x for x in self._by_digest.values() if x.id == key_id), None)):
                raise NotFound(f"key {key_id[:100]!r} was not found")
            await self._store.run_durably(rows.delete, key)
            del self._by_digest[key.digest]

    async def save_use(self) -> None:
        if times := {each: self._used[each] for each in self._unsaved}:
            self._unsaved = set()
            await self._store.run(rows.note_use, times)
