"""Files and folders, into and out of a sandbox, where `cp` would put them."""

import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from sandlot import (
    CommandExitException,
    EntryInfo,
    FileNotFoundException,
    FileType,
    Sandbox,
    TransferProgress,
    TransferResult,
)
from sandlot.cli import progress, stdio
from sandlot.cli.errors import Failure

STREAM = "-"
_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")  # a rename would leave them behind


class Metered(io.BufferedReader):
    meter: progress.Meter
    before = 0  # bytes of other files that the meter has counted

    def read(self, size: int | None = -1, /) -> bytes:
        piece = super().read(size)
        meter = self.meter
        meter.done = self.before + self.tell() if self.seekable() else meter.done + len(piece)
        return piece


def _follow(meter: progress.Meter) -> Callable[[TransferProgress], None]:
    def update(news: TransferProgress) -> None:
        meter.done, meter.total = news.bytes, news.total_bytes

    return update


def _as_text(patterns: Sequence[str]) -> str:
    """So that one --ignore can hold a whole .gitignore."""
    return "\n".join(patterns)


def _mention_skipped(result: TransferResult) -> None:
    if skipped := result.skipped:
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        stdio.warn(f"left out {skipped[0]}{more}: FIFOs, sockets and devices are not copied")


def _is_folder(entry: EntryInfo | None) -> bool:
    return entry is not None and FileType.DIR in (entry.type, entry.symlink_target_type)


def _look_up(sandbox: Sandbox, path: str, user: str | None) -> EntryInfo | None:
    try:
        return sandbox.files.get_info(path, user)
    except FileNotFoundException:
        return None


def merged_mode(old: int, new: int) -> int:
    """A file that is replaced keeps its mode, but whoever can read a program can also run it."""
    return old & 0o777 | (new & old >> 2 & 0o111)


def name_of(source: str) -> str:
    """Empty where a folder's content is meant, as in `folder/.`."""
    name = posixpath.basename(source.rstrip("/"))
    return "" if name in (".", "..", "~") else name


def upload_folder(
    sandbox: Sandbox, folder: Path, path: str, ignore: Sequence[str], user: str | None
) -> None:
    with progress.shown(f"Copying {folder}") as meter:
        result = sandbox.files.upload_dir(
            folder, path, ignore=_as_text(ignore), on_progress=_follow(meter), user=user
        )
    _mention_skipped(result)


def upload(
    source: str, sandbox: Sandbox, path: str, ignore: Sequence[str], user: str | None
) -> None:
    is_folder = source != STREAM and Path(source).is_dir()
    goes_inside = _is_folder(_look_up(sandbox, path, user))
    if goes_inside or (path.endswith("/") and not is_folder):
        if source == STREAM:
            raise Failure(f"{path} is a folder", "Name the file that stdin is to become.")
        path = posixpath.join(path, name_of(source.replace(os.sep, "/")))
    if is_folder:
        upload_folder(sandbox, Path(source), path, ignore, user)
    else:
        _upload_file(source, sandbox, path, user)


def _upload_file(source: str, sandbox: Sandbox, path: str, user: str | None) -> None:
    before = _look_up(sandbox, path, user)
    opened = io.FileIO(stdio.STDIN, closefd=False) if source == STREAM else io.FileIO(source)
    with (
        Metered(opened) as file,
        progress.shown(f"Copying {source}", wanted=not file.isatty()) as file.meter,
    ):
        status = os.fstat(file.fileno())
        file.meter.total = status.st_size or None
        path = sandbox.files.write(path, file, user).path
    if source == STREAM or not stat.S_ISREG(status.st_mode) or sys.platform == "win32":
        return
    mode = merged_mode(before.mode, status.st_mode) if before else status.st_mode & 0o777
    if sandbox.files.get_info(path, user).mode & 0o777 != mode:
        try:
            sandbox.commands.run(["chmod", f"{mode:o}", path], user="root", cwd="/")
        except CommandExitException as error:
            raise Failure(f"{path} was copied, but not its mode: {error.stderr.strip()}") from None


def download(
    sandbox: Sandbox, path: str, target: str, ignore: Sequence[str], user: str | None
) -> None:
    entry = sandbox.files.get_info(path, user)
    if target == STREAM:
        if _is_folder(entry):
            hint = "For an archive, run tar: sandlot sandbox exec ID tar -c FOLDER"
            raise Failure(f"{path} is a folder, so it cannot go to stdout", hint)
        _download_file(sandbox, path, entry, stdio.STDOUT, user)
        return
    local = Path(target)
    if local.is_dir() or (target.endswith(("/", os.sep)) and not _is_folder(entry)):
        local /= name_of(path)  # as the user typed it; the sandbox could give any name
    if _is_folder(entry):
        _download_folder(sandbox, path, local, ignore, user)
    else:
        with replacing(local, entry.mode & 0o777) as file:
            _download_file(sandbox, path, entry, file.fileno(), user)


def _download_file(
    sandbox: Sandbox, path: str, entry: EntryInfo, fd: int, user: str | None
) -> None:
    with (
        progress.shown(f"Copying {path}", wanted=not os.isatty(fd)) as meter,
        sandbox.files.read(path, "stream", user) as pieces,
    ):
        meter.total = entry.size if entry.type is FileType.FILE else None
        for piece in pieces:
            stdio.write(fd, piece)
            meter.done += len(piece)


def _download_folder(
    sandbox: Sandbox, path: str, folder: Path, ignore: Sequence[str], user: str | None
) -> None:
    if (existed := folder.exists()) and not folder.is_dir():
        raise Failure(f"{path} is a folder, and {folder} is not", "Choose another target.")
    try:
        with progress.shown(f"Copying {path}") as meter:
            result = sandbox.files.download_dir(
                path, folder, ignore=_as_text(ignore), on_progress=_follow(meter), user=user
            )
    except BaseException:
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise
    _mention_skipped(result)


@contextmanager
def replacing(target: Path, mode: int) -> Iterator[BinaryIO]:
    """The target changes only if all goes well. One that exists keeps its owner and mode."""
    before = target.stat() if target.exists() else None
    if str(target).startswith(_DESCRIPTORS) or (
        before and not (stat.S_ISREG(before.st_mode) and os.access(target, os.W_OK))
    ):
        with target.open("wb") as file:  # a pipe or a device; anything else is refused here
            yield file
        return

    final = target.resolve()
    draft = final.with_name(f".sandlot-{os.urandom(6).hex()}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if before else mode)) as file:
            yield file
        if before and sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(draft, before.st_uid, before.st_gid)
            draft.chmod(merged_mode(before.st_mode, mode))
        draft.replace(final)
    except OSError as error:
        raise Failure(f"cannot write {target}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
