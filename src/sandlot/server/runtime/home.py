"""A machine's folder, which is made before anything else of it and removed last.

Saved memory fits the disk only until the guest runs again. So it moves from `memory` to `waking`,
durably, before a restore, and moves back only if the guest is known not to have run.
"""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from sandlot.server.folder import fsync, publish

MEMORY = "memory"


class Home:
    """All of this blocks."""

    DISK = "disk.ext4"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.disk = path / self.DISK
        self.memory = path / MEMORY
        self.draft = path / "saving"
        self.waking = path / "waking"
        self.pid_file = path / "pid"  # exists once the guest may be running
        self.runc_state = path / "runc"
        self.rules = path / "rules.nft"
        self.resizing = path / "resizing"  # exists while the limits may disagree with each other
        self._record = path / "machine.json"
        self._spent = path / "spent"
        self._durable = False

    def _identity(self) -> list[int]:
        status = self.path.stat()
        return [status.st_dev, status.st_ino]

    def record(self, boot_id: str, cgroup: Mapping[str, str]) -> None:
        """Comes before any other effect of a run, so that a later server can find them all."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        record = {"boot": boot_id, "folder": self._identity(), "cgroup": cgroup}
        self._record.write_text(json.dumps(record))

    def recorded_cgroup(self, boot_id: str) -> Mapping[str, str] | None:
        """None if no process can be left: the host has restarted, or this folder is a copy."""
        try:
            record = json.loads(self._record.read_text())
        except (OSError, ValueError):
            return None
        ours = record["boot"] == boot_id and record["folder"] == self._identity()
        return record["cgroup"] if ours else None

    def for_next_run(self, name: str) -> Self:
        for file in (self.pid_file, self.rules, self.resizing):
            file.unlink(missing_ok=True)
        _remove(self.runc_state)
        return type(self)(self.path.rename(self.path.with_name(name)))

    def make_durable(self) -> None:
        fsync(self.disk)
        if not self._durable:
            for path in (self._record, self.path, self.path.parent):
                fsync(path)
            self._durable = True

    def keep_draft(self) -> None:
        try:
            publish(self.draft, self.memory)
        except OSError:
            with suppress(FileNotFoundError):
                self.memory.rename(self.draft)
            raise

    def begin_waking(self) -> None:
        self.memory.rename(self.waking)
        fsync(self.path)

    def end_waking(self, may_have_run: bool) -> None:
        """Leaves the slow part to `sweep`."""
        with suppress(FileNotFoundError):
            self.waking.rename(self._spent if may_have_run else self.memory)

    def forget_memory(self) -> None:
        self.sweep()
        with suppress(FileNotFoundError):
            self.memory.rename(self._spent)
            fsync(self.path)
        self.sweep()

    def sweep(self) -> None:
        _remove(self._spent)
        _remove(self.draft)

    def remove(self) -> None:
        self.disk.unlink(missing_ok=True)  # first, so that no remnant passes for a sandbox
        _remove(self.path)


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
