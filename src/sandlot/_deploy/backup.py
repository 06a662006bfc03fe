"""Backing a data folder up, and restoring it."""

import os
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from sandlot._deploy import machines
from sandlot._local import LOCK_FILE, SetupError, lock_holder
from sandlot.server.blobs import archive
from sandlot.server.folder import DataFolder, fsync
from sandlot.server.runtime import disks
from sandlot.server.runtime.descriptors import opened
from sandlot.server.settings import Settings

# What ties a sandbox to this boot of this host. Without these it is found as after a reboot.
_OF_ONE_RUN = ("machine.json", "pid", "runc")


class Meter(Protocol):
    """In bytes."""

    done: int
    total: int | None


def _advancing(meter: Meter, total: int) -> archive.Advance:
    meter.done, meter.total = 0, total

    def advance(count: int) -> None:
        meter.done = min(total, meter.done + count)

    return advance


def back_up(settings: Settings, target: Path, meter: Meter) -> int:
    """Returns how many sandboxes had processes, of which it has the files alone."""
    folder = DataFolder(settings.data_dir)
    _check_backup(folder, target)
    with ExitStack() as stack:
        try:
            fd, name = tempfile.mkstemp(dir=target.parent, prefix=".sandlot-backup-")  # 0600
        except OSError as error:
            raise SetupError(f"cannot write in {target.parent}: {error.strerror}") from error
        os.close(fd)
        draft = Path(name)
        stack.callback(draft.unlink, missing_ok=True)
        stack.enter_context(folder.lock())
        database = _copy_database(folder)
        stack.callback(shutil.rmtree, database.parent)
        try:
            with draft.open("wb") as file, machines.held_still(settings) as alive:
                paths, size = _survey(folder)
                advance = _advancing(meter, size)
                archive.write(file, [(folder.root, paths), (folder.scratch, [database])], advance)
            fsync(draft)
        except OSError as error:
            raise SetupError(f"cannot write {target}: {error.strerror or error}") from error
        _require_new(target)  # again, since this may have taken hours
        draft.rename(target)
        fsync(target.parent)
    return alive


def _require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise SetupError(f"{target} exists already", "Name a new file.")


def _check_backup(folder: DataFolder, target: Path) -> None:
    if not folder.database.exists():
        raise SetupError(f"{folder.root} is not a Sandlot data folder", "Name it with --data-dir.")
    _require_new(target)
    # A part may be a link to another disk, and a server deletes what it does not recognise there.
    parts = folder.root, *folder.lasting, folder.cache, folder.scratch
    if any(target.resolve().is_relative_to(each.resolve()) for each in parts):
        raise SetupError(f"{target} is inside the data folder", "Name a file elsewhere.")
    if lock_holder(folder.root / LOCK_FILE) is not None:
        raise SetupError(
            f"a server or another backup is using {folder.root}",
            "Run `sudo sandlot stop` first, and `sudo sandlot start` after. Sandboxes live on.",
        )


def _copy_database(folder: DataFolder) -> Path:
    """With what a server that crashed left in the write-ahead log."""
    copy = folder.scratch / folder.database.relative_to(folder.root)
    copy.parent.mkdir()
    try:
        with (
            closing(sqlite3.connect(folder.database)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
            (verdict,) = target.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise SetupError(f"cannot copy {folder.database}: {verdict}")
    return copy


def _survey(folder: DataFolder) -> tuple[list[Path], int]:
    """What to take, and its size."""
    try:
        paths = [*_content(folder)]
        return paths, sum(map(_prepare, paths))
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error


def _content(folder: DataFolder) -> Iterator[Path]:
    """But for the database. A folder comes before what it holds."""

    def walk(path: Path) -> Iterator[Path]:
        if path.parent == folder.database.parent and path.name.startswith(folder.database.name):
            return
        if path.parent.parent == folder.sandboxes and path.name in _OF_ONE_RUN:
            return
        if os.path.lexists(path):  # a broken link is a loss, which must not pass unseen
            yield path
        if path.is_dir():
            for each in sorted(path.iterdir()):
                yield from walk(each)

    for top in (folder.api_key, *folder.lasting):
        yield from walk(top)
    if folder.kernel.exists():  # or no VM would wake on a host that has no Debian mirror
        yield folder.cache
        yield from walk(folder.kernel)


def _prepare(path: Path) -> int:
    """Returns its size. A loop device writes past the cache, which may hold an earlier read."""
    if not _is_plain(path.stat()):
        raise SetupError(
            f"{path} is not a plain file, so no restore would take it", "Move it elsewhere."
        )
    with opened(path) as fd:
        if path.suffix == ".ext4":
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.fstat(fd).st_blocks * 512


def _is_plain(status: os.stat_result) -> bool:
    mode = status.st_mode
    return stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and not mode & (stat.S_ISUID | stat.S_ISGID))


def restore(source: Path, root: Path, meter: Meter) -> None:
    folder = DataFolder(root)
    _require_empty(folder)
    if source.exists() and not source.is_file():
        raise SetupError(f"{source} is not a file", "Name one that `sandlot backup` made.")
    with source.open("rb") as file, ExitStack() as undo:
        size = source.stat().st_size
        archive.verify(file, _advancing(meter, size))
        for missing in reversed([each for each in (root, *root.parents) if not each.exists()]):
            missing.mkdir()
            undo.callback(missing.rmdir)
            missing.chmod(0o755)  # clients look for the URL and key in it
        # In place, since the folder may be a mount point. No server starts while the mark is there.
        folder.restoring.touch(exist_ok=False)
        undo.callback(folder.restoring.unlink)
        fsync(root)
        _require_empty(folder, but=folder.restoring)
        undo.callback(_empty, folder)
        archive.extract(file, root, _advancing(meter, size))
        _check_restored(folder, source)
        if "SUDO_UID" in os.environ and folder.api_key.exists():
            os.chown(folder.api_key, int(os.environ["SUDO_UID"]), -1)
        with opened(root) as fd:
            disks.sync(fd)
        undo.pop_all()
    folder.restoring.unlink()
    fsync(root)


def _entries(folder: DataFolder) -> list[Path]:
    found = folder.root.iterdir() if folder.root.exists() else ()
    return sorted(each for each in found if each.name != "lost+found")


def _require_empty(folder: DataFolder, but: Path | None = None) -> None:
    if found := [each for each in _entries(folder) if each != but]:
        raise SetupError(
            f"{folder.root} is not empty: it holds {found[0].name}",
            "Give --data-dir an empty or new folder.",
        )


def _empty(folder: DataFolder) -> None:
    for each in _entries(folder):
        if stat.S_ISDIR(each.lstat().st_mode):
            shutil.rmtree(each)
        elif each != folder.restoring:
            each.unlink()


def _check_restored(folder: DataFolder, source: Path) -> None:
    for path in folder.root.rglob("*"):
        if not _is_plain(path.lstat()):
            name = path.relative_to(folder.root)
            raise SetupError(f"{source} is not a Sandlot backup: {name} is not a plain file")
    for needed in (folder.database, folder.master_key):
        if not needed.is_file():
            raise SetupError(f"{source} is not a whole backup: it has no {needed.name}")
