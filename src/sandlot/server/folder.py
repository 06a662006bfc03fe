"""The data folder: what is where in it, and the lock that gives it to one server."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandlot import _systemd
from sandlot._local import KEY_FILE, LOCK_FILE, URL_FILE, SetupError


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = root / URL_FILE
        self.api_key = root / KEY_FILE
        self.database = root / "state" / "sandlot.db"
        self.master_key = root / "state" / "master-key"
        self.authority = root / "state" / "authority.pem"
        self.trust = root / "trust"
        self.layers = root / "layers"
        self.agents = root / "agents"
        self.sandboxes = root / "sandboxes"
        self.volumes = root / "volumes"
        self.snapshots = root / "snapshots"
        self.services = root / "services"
        self.cache = root / "cache"  # can be made again
        self.kernel = self.cache / "kernel"  # the microVMs'
        self.scratch = root / "scratch"  # emptied at each start
        self.restoring = root / "restoring"  # there until a restore has finished
        self.lasting = (
            self.database.parent,
            self.layers,
            self.trust,
            self.agents,
            self.sandboxes,
            self.volumes,
            self.snapshots,
            self.services,
        )

    @contextmanager
    def lock(self, shared_volumes: bool = False) -> Iterator[None]:
        """Makes the folder if need be, and clears what an interrupted server left half made."""
        private = (*self.lasting, self.cache)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if self.restoring.exists():
                raise SetupError(
                    f"a restore into {self.root} has not finished",
                    "If it was cut off, empty the folder and run `sandlot restore` again.",
                )
            # A cluster's claim is mounted there before a node's first start.
            own = [x for x in private if not (shared_volumes and x == self.volumes)]
            self._refuse_foreign(*own, self.scratch)
            lock = os.open(self.root / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise SetupError(
                f"cannot use {self.root} as the data folder: {error.strerror}"
            ) from error
        try:
            if not _try_lock(lock):
                raise SetupError(
                    f"another server is using the data folder {self.root}",
                    "Stop it, or give this one another --data-dir.",
                )
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (*private, self.scratch):
                folder.mkdir(mode=0o700, exist_ok=True)
            yield
        finally:
            os.close(lock)

    @contextmanager
    def announce(self, url: str) -> Iterator[None]:
        """Clients take a lock on the URL's file to mean that the server is behind that URL."""
        line = f"{url}\n".encode()
        while True:
            if self.url.exists():
                with self.url.open("rb+") as file:
                    if file.read() == line and _try_lock(file.fileno()):
                        _systemd.say_ready()
                        yield
                        return
            # Only if it is wrong, or a reader has locked it: the disk may be full.
            self.write(self.url, line, mode=0o644)

    def _refuse_foreign(self, *folders: Path) -> None:
        """The server deletes what it does not recognise in these, so they must be its own."""
        if (self.root / LOCK_FILE).exists() or self.database.exists():
            return
        for folder in folders:
            if folder.exists():
                raise SetupError(
                    f"{self.root} is not a Sandlot data folder, and already holds {folder.name}/",
                    "Give --data-dir an empty or new folder.",
                )

    def write(self, path: Path, content: bytes, mode: int = 0o600) -> None:
        """Replaces a file whole, and durably."""
        draft = self.scratch / path.name
        draft.write_bytes(content)
        draft.chmod(mode)
        publish(draft, path)


def _try_lock(fd: int) -> bool:
    """A POSIX lock, since others can ask who holds one without taking it."""
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def publish(draft: Path, path: Path) -> None:
    """Renames a finished file or folder into place, so that a crash leaves all of it or none."""
    for each in (*draft.rglob("*"), draft):
        fsync(each)
    draft.replace(path)
    fsync(path.parent)


def bytes_in(folder: Path) -> int:
    """What it takes on the disk. What is removed meanwhile is left out."""
    total = 0
    for above, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(above, name).lstat().st_blocks * 512
    return total


def discard(path: Path) -> None:
    """Removes a file if it is there. A thread frees its blocks, which can take a while."""
    with suppress(FileNotFoundError):
        fd = os.open(path, os.O_PATH)
        path.unlink()
        asyncio.get_running_loop().run_in_executor(None, os.close, fd)


def fsync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
