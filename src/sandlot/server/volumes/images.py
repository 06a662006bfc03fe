"""Keeps volumes' images and rows in step, through any crash. Every method blocks.

An image is `<id>.pending` while it is being made or deleted, and `<id>.ext4` in between. That
rename is what creates or deletes the volume, and a row changes only on its pending side. So a sweep
removes pending images and their rows, and never judges an image by whether it has a row.
"""

import logging
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from sandlot.server.errors import DiskFull
from sandlot.server.folder import publish
from sandlot.server.model import MIB, VolumeRecord
from sandlot.server.runtime import volumes as filesystem
from sandlot.server.store import Store
from sandlot.server.store import volumes as rows

log = logging.getLogger(__name__)


class Images:
    def __init__(self, folder: Path, store: Store, floor_mb: int) -> None:
        self._folder = folder
        self._store = store
        self._floor_mb = floor_mb

    def path(self, volume_id: str) -> Path:
        return self._folder / f"{volume_id}.ext4"

    def _pending(self, volume_id: str) -> Path:
        return self._folder / f"{volume_id}.pending"

    def require_room(self, more_bytes: int = 0) -> None:
        free = shutil.disk_usage(self._folder).free
        if free - more_bytes < self._floor_mb * MIB:
            raise DiskFull(
                f"the host has no room for this: its disk has {free // MIB} MiB free, "
                f"and min_free_disk_mb is {self._floor_mb}"
            )

    def recover(self) -> list[VolumeRecord]:
        for pending in list(self._folder.glob("*.pending")):
            self.purge(pending.stem)
        records = self._store.run_now(rows.load)
        expected, found = {self.path(each.id) for each in records}, set(self._folder.glob("*.ext4"))
        for image in found - expected:
            log.warning("%s belongs to no volume in the database, and is left alone", image)
        for image in () if self._store.shared else expected - found:  # an imported one has none yet
            log.warning("%s is missing: its volume can only be deleted", image)
        return records

    def create(self, record: VolumeRecord) -> None:
        self.require_room()
        pending = self._pending(record.id)
        with ExitStack() as undo:
            undo.callback(self.purge, record.id)
            filesystem.make(pending, record.size_mb)
            publish(pending, pending)  # or a power cut could leave the row with no image at all
            self._store.run_now(rows.insert, record)
            self._store.checkpoint()
            undo.callback(self.condemn, record.id)
            publish(pending, self.path(record.id))
            undo.pop_all()

    def condemn(self, volume_id: str) -> None:
        """Once this returns, the volume will not come back."""
        with suppress(FileNotFoundError):
            publish(self.path(volume_id), self._pending(volume_id))

    def purge(self, volume_id: str) -> None:
        """Removes what is left of a volume that was condemned, or never finished."""
        pending = self._pending(volume_id)
        self._store.run_now(rows.delete, volume_id)
        self._store.checkpoint()
        pending.unlink(missing_ok=True)
