"""Storage that outlives sandboxes: which volumes there are, and which sandboxes hold each."""

import asyncio
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.errors import (
    IdempotencyMismatch,
    InvalidArgument,
    NotFound,
    Unavailable,
    Unsupported,
    WrongState,
)
from sandlot.server.folder import DataFolder
from sandlot.server.model import MIB, VolumeRecord, now
from sandlot.server.settings import MAX_VOLUME_MB, MIN_VOLUME_MB, Settings
from sandlot.server.shelf import Shelf
from sandlot.server.store import Store
from sandlot.server.store import volumes as rows
from sandlot.server.volumes.content import Content
from sandlot.server.volumes.images import Images
from sandlot.server.volumes.leases import Leases
from sandlot.server.volumes.mounts import Mounts

MAX_VOLUMES = 1000
_MAX_NAME = 128
_NAME = re.compile(rf"[a-zA-Z0-9_-]{{1,{_MAX_NAME}}}")
_ID = re.compile(r"vol_[0-9a-f]{20}")
_HOLDERS_NAMED = 3

Claim = Callable[[int], AbstractAsyncContextManager[None]]  # of so many MiB of a team's disk

log = logging.getLogger(__name__)


def _not_found(volume: str) -> NotFound:
    return NotFound(f"volume {volume[:_MAX_NAME]!r} was not found")


@contextmanager
def _on_the_host(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SetupError) as error:
        log.error("cannot %s a volume: %s", action, error)
        raise Unavailable(
            f"the host failed to {action} the volume; see the server's log"
        ) from error


class Volumes:
    """Wherever a volume's name is taken, so is its id. No name looks like an id."""

    def __init__(
        self, settings: Settings, folder: DataFolder, store: Store, shelf: Shelf | None = None
    ) -> None:
        self._store = store
        self._default_mb = settings.volume_mb
        self._images = Images(folder.volumes, store, settings.min_free_disk_mb)
        self._mounts = Mounts()
        self._by_id: dict[str, VolumeRecord] = {}
        self._by_name: dict[tuple[str, str], VolumeRecord] = {}
        self._held: dict[str, set[str]] = {}  # volumes' ids, by holder
        self._changing = store.lock("volumes")  # a name is taken until its row has gone
        self._leases = shelf and Leases(store, shelf, self.image)
        self._possible = settings.shared_volumes or not store.shared
        with store.exclusively("volumes"):
            self._replace_all(self._images.recover(), None)
        store.follow("volumes", lambda connection, _: rows.load(connection), self._replace_all)

    def _replace_all(self, records: list[VolumeRecord], _changed: object) -> None:
        self._by_id, self._by_name = {}, {}
        for record in records:
            self._remember(record)

    def _remember(self, record: VolumeRecord) -> None:
        self._by_id[record.id] = self._by_name[record.team_id, record.name] = record

    def by_id(self, volume_id: str) -> VolumeRecord:
        """Of any team, for a caller that has the volume's own token."""
        if record := self._by_id.get(volume_id):
            return record
        raise _not_found(volume_id)

    def get(self, team_id: str, name: str) -> VolumeRecord:
        record = self._by_id.get(name) or self._by_name.get((team_id, name))
        if record is None or record.team_id != team_id:
            raise _not_found(name)
        return record

    def of_team(self, team_id: str) -> list[VolumeRecord]:
        records = (each for each in self._by_id.values() if each.team_id == team_id)
        return sorted(records, key=lambda each: each.name)

    def bytes_of(self, team_id: str) -> int:
        """That its volumes can come to."""
        return sum(each.size_mb for each in self._by_id.values() if each.team_id == team_id) * MIB

    def hold(self, team_id: str, name: str, holder: str) -> VolumeRecord:
        """Keeps the volume from being deleted until `holder`, a sandbox's id, is released."""
        record = self.get(team_id, name)
        self._held.setdefault(holder, set()).add(record.id)
        return record

    def release(self, holder: str) -> None:
        self._held.pop(holder, None)

    def _held_by(self, volume_id: str) -> set[str]:
        return {holder for holder, held in self._held.items() if volume_id in held}

    async def holders(self, record: VolumeRecord) -> list[str]:
        elsewhere = await self._store.read(rows.mounted_by, record) if self._leases else []
        return sorted(self._held_by(record.id).union(elsewhere))

    async def take(self, volume_id: str) -> None:
        """Comes before each mount of it. In a cluster it may raise InUseElsewhere."""
        if self._leases:
            self._require_possible()
            await self._leases.take(volume_id, self.by_id(volume_id).name)

    async def give_back(self, may_mount: Callable[[str], bool]) -> None:
        """Those that are idle, for other nodes. `may_mount` judges a holder."""
        if self._leases:
            await self._leases.give_back(
                lambda x: self._mounts.has(self.image(x)) or any(map(may_mount, self._held_by(x)))
            )

    def _require_possible(self) -> None:
        if not self._possible:
            raise Unsupported("this cluster has no storage for volumes (the chart's volumes.claim)")

    def image(self, volume_id: str) -> Path:
        return self._images.path(volume_id)

    def host_disk_bytes(self, volume_id: str) -> int:
        """What its image takes up on the host. Blocks briefly. Raises OSError once it is gone."""
        return self.image(volume_id).stat().st_blocks * 512

    def content(self, record: VolumeRecord) -> Content:
        return Content(lambda: self.by_id(record.id), self.take, self._images, self._mounts)

    async def create(
        self, team_id: str, name: str, size_mb: int | None, key: str | None, claim: Claim
    ) -> VolumeRecord:
        """Repeating an idempotency `key` gives the same volume for as long as that exists."""
        self._require_possible()
        if not _NAME.fullmatch(name) or _ID.fullmatch(name):
            raise InvalidArgument(
                f"a volume's name is 1 to {_MAX_NAME} letters, digits, _ and -, "
                "and must not look like a volume's id"
            )
        size_mb = self._default_mb if size_mb is None else size_mb
        if not MIN_VOLUME_MB <= size_mb <= MAX_VOLUME_MB:
            raise InvalidArgument(f"sizeMB must be from {MIN_VOLUME_MB} to {MAX_VOLUME_MB}")
        record = VolumeRecord(f"vol_{os.urandom(10).hex()}", team_id, name, size_mb, now(), key)
        return await asyncio.shield(self._create(record, claim))

    async def _create(self, record: VolumeRecord, claim: Claim) -> VolumeRecord:
        async with self._changing:
            others, key = self.of_team(record.team_id), record.idempotency_key
            for other in others:
                if key and other.idempotency_key == key:
                    if (other.name, other.size_mb) == (record.name, record.size_mb):
                        return other
                    raise IdempotencyMismatch(
                        f"the idempotency key {key} was used for a different request"
                    )
            if (record.team_id, record.name) in self._by_name:  # E2B answers 400, not 409
                raise InvalidArgument(f"a volume named {record.name} already exists")
            if len(others) >= MAX_VOLUMES:
                raise InvalidArgument(f"a team can have at most {MAX_VOLUMES} volumes")
            async with claim(record.size_mb):
                with _on_the_host("create"):
                    await asyncio.to_thread(self._images.create, record)
                self._remember(record)
        return record

    async def delete(self, team_id: str, name: str) -> None:
        await asyncio.shield(self._delete(self.get(team_id, name).id))

    async def _delete(self, volume_id: str) -> None:
        if not await self.holders(self.by_id(volume_id)):
            await self.take(volume_id)  # so that no other node can begin to use it
        async with self._changing:
            record = self.by_id(volume_id)
            if holders := await self.holders(record):
                more = len(holders) - _HOLDERS_NAMED
                raise WrongState(
                    f"volume {record.name} is in use; first kill the sandboxes that mount it: "
                    + ", ".join(holders[:_HOLDERS_NAMED])
                    + (f" and {more} more" if more > 0 else "")
                )
            # Before anything is awaited, or a sandbox could take hold of it.
            del self._by_id[volume_id], self._by_name[record.team_id, record.name]
            self._mounts.evict(self.image(volume_id))
            try:
                with _on_the_host("delete"):
                    await asyncio.to_thread(self._images.condemn, volume_id)
                    await asyncio.to_thread(self._images.purge, volume_id)
            except Unavailable:
                self._remember(record)  # its row may remain, so the delete can be tried again
                raise

    async def close(self) -> None:
        await self._mounts.close()
