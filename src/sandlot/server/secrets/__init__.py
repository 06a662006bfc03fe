"""Values that go in and never come out, except into a request on its way from a sandbox."""

import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import replace

import sqlalchemy as sa

from sandlot.server.errors import AlreadyExists, InvalidArgument, NotFound
from sandlot.server.model import SecretRecord, now
from sandlot.server.sealing import Sealer
from sandlot.server.store import Store
from sandlot.server.store import secrets as rows

_ID_PREFIX = "sec_"
_NAME = re.compile(r"[a-z0-9_-]{1,128}")
_PLACEHOLDER = re.compile(
    r"\$\{e2b\.secrets\.(?:v2\.([0-9a-f]{20})[0-9a-f]{32}|([\w-]+))\}", re.ASCII
)
_MAX_SECRETS = 10_000
_MAX_VALUE_BYTES = 64 << 10
_MAX_PAIRS, _MAX_KEY_BYTES, _MAX_METADATA_VALUE_BYTES, _MAX_METADATA_BYTES = 32, 128, 1024, 8192
_RECENT_KEYS = 32


def _encoded(text: str, what: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"{what} is not valid Unicode") from None


def _checked_value(value: str) -> bytes:
    if not 0 < len(encoded := _encoded(value, "the value")) <= _MAX_VALUE_BYTES:
        raise InvalidArgument(f"a secret's value must have 1 to {_MAX_VALUE_BYTES} bytes")
    return encoded


def _check_metadata(metadata: Mapping[str, str]) -> None:
    sizes = [[len(_encoded(each, "the metadata")) for each in pair] for pair in metadata.items()]
    too_long = any(
        key > _MAX_KEY_BYTES or value > _MAX_METADATA_VALUE_BYTES for key, value in sizes
    )
    if len(sizes) > _MAX_PAIRS or too_long or sum(map(sum, sizes)) > _MAX_METADATA_BYTES:
        raise InvalidArgument(
            f"a secret's metadata can have {_MAX_PAIRS} entries, with keys of {_MAX_KEY_BYTES} "
            f"bytes, values of {_MAX_METADATA_VALUE_BYTES}, and {_MAX_METADATA_BYTES} in all"
        )


def _existing(connection: sa.Connection, team_id: str, secret: str) -> SecretRecord:
    if _NAME.fullmatch(secret.lower()) and (
        record := rows.find(connection, team_id, secret.lower())
    ):
        return record
    raise NotFound(f"secret {secret[:128]!r} was not found")


class Secrets:
    """`secret` is an id or a name. A write that repeats an idempotency `key` changes nothing."""

    def __init__(self, store: Store, sealer: Sealer, placeholder_key: bytes) -> None:
        self._store = store
        self._sealer = sealer
        self._placeholder_key = placeholder_key

    def _seal(self, secret_id: str, value: str) -> bytes:
        return self._sealer.seal(_checked_value(value), f"secret {secret_id}")

    def placeholder(self, record: SecretRecord) -> str:
        """A randomized one is derived, so the database does not hold it."""
        if not record.randomized:
            return f"${{e2b.secrets.{record.name}}}"
        proof = hmac.digest(self._placeholder_key, record.id.encode(), "sha256").hex()[:32]
        return f"${{e2b.secrets.v2.{record.id.removeprefix(_ID_PREFIX)}{proof}}}"

    async def create(
        self,
        team_id: str,
        name: str,
        value: str,
        metadata: Mapping[str, str],
        randomized: bool,
        key: str | None,
    ) -> SecretRecord:
        if not (name.isascii() and _NAME.fullmatch(name := name.lower())) or name.startswith(
            _ID_PREFIX
        ):
            raise InvalidArgument(
                f"a secret's name is 1 to 128 letters, digits, _ and -, not beginning {_ID_PREFIX}"
            )
        _check_metadata(metadata)
        secret_id, time = _ID_PREFIX + os.urandom(10).hex(), now()
        sealed, keys = self._seal(secret_id, value), [key] if key else []
        record = SecretRecord(
            secret_id, team_id, name, 1, sealed, metadata, randomized, time, time, keys
        )

        def insert(connection: sa.Connection) -> SecretRecord:
            rows.lock(connection, team_id)
            if existing := rows.find(connection, team_id, name):
                if key in existing.recent_keys:
                    return existing
                raise AlreadyExists(f"a secret named {name} already exists; update it instead")
            if rows.count(connection, team_id) >= _MAX_SECRETS:
                raise InvalidArgument(f"a team can have at most {_MAX_SECRETS} secrets")
            rows.insert(connection, record)
            return record

        return await self._store.run(insert)

    async def update(
        self,
        team_id: str,
        secret: str,
        value: str,
        metadata: Mapping[str, str] | None,
        key: str | None,
    ) -> SecretRecord:
        """Only the newest version is kept."""
        _check_metadata(metadata or {})

        def write(connection: sa.Connection) -> SecretRecord:
            rows.lock(connection, team_id)
            old = _existing(connection, team_id, secret)
            if key in old.recent_keys:
                return old
            new = replace(
                old,
                version=old.version + 1,
                sealed=self._seal(old.id, value),
                metadata=old.metadata if metadata is None else metadata,
                updated_at=now(),
                recent_keys=[*old.recent_keys, *([key] if key else [])][-_RECENT_KEYS:],
            )
            rows.replace(connection, new)
            return new

        return await self._store.run(write)

    async def get(self, team_id: str, secret: str) -> SecretRecord:
        return await self._store.run(_existing, team_id, secret)

    async def page(self, team_id: str, after: str, limit: int) -> list[SecretRecord]:
        return await self._store.run(rows.page, team_id, after, limit)

    async def delete(self, team_id: str, secret: str) -> None:
        await self._store.run(lambda each: rows.delete(each, _existing(each, team_id, secret)))

    async def reveal(self, team_id: str, placeholder: str) -> bytes | None:
        """Reads the row each time, so that an update takes effect on the next request."""
        if not (found := _PLACEHOLDER.fullmatch(placeholder)):
            return None
        wanted = _ID_PREFIX + found[1] if found[1] else found[2].lower()
        record = await self._store.run(rows.find, team_id, wanted)
        if record is None or not hmac.compare_digest(self.placeholder(record), placeholder.lower()):
            return None
        return self._sealer.open(record.sealed, f"secret {record.id}")
