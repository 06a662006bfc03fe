"""Files and folders, into and out of a volume, where `cp` would put them."""

import io
import os
import posixpath
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from sandlot import Volume, VolumeEntryStat, VolumeFileType, VolumePathNotFoundException
from sandlot._shared.ignore import Ignore
from sandlot.cli import progress, stdio
from sandlot.cli.errors import Failure, UsageFailure
from sandlot.cli.transfer import STREAM, Metered, merged_mode, name_of, replacing

_FOLDER = VolumeFileType.DIRECTORY


def _ignoring(patterns: Sequence[str]) -> Ignore:
    try:
        return Ignore("\n".join(patterns))
    except ValueError as error:
        raise UsageFailure(f"--ignore is not usable: {error}") from None


def _mention(skipped: Sequence[str]) -> None:
    if skipped:
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        stdio.warn(f"left out {skipped[0]}{more}: only files and folders are copied")


def _look_up(volume: Volume, path: str) -> VolumeEntryStat | None:
    try:
        return volume.get_info(path)
    except VolumePathNotFoundException:
        return None


def upload(source: str, volume: Volume, path: str, patterns: Sequence[str]) -> None:
    is_folder = source != STREAM and Path(source).is_dir()
    there = _look_up(volume, path)
    if (there and there.type is _FOLDER) or (path.endswith("/") and not is_folder):
        if source == STREAM:
            raise Failure(f"{path} is a folder", "Name the file that stdin is to become.")
        path = posixpath.join(path, name_of(source.replace(os.sep, "/")))
    with progress.shown(f"Copying {source}", wanted=source != STREAM) as meter:
        if not is_folder:
            _upload_file(source, volume, path, meter)
            return
        skipped = [*_upload_folder(Path(source), volume, path, _ignoring(patterns), meter)]
    _mention(skipped)


def _upload_folder(
    top: Path, volume: Volume, path: str, ignore: Ignore, meter: progress.Meter
) -> Iterator[str]:
    """Yields what it leaves out."""
    pending = [top]
    while pending:
        folder = pending.pop()
        mode = None if sys.platform == "win32" else folder.stat().st_mode & 0o777
        inside = folder.relative_to(top).as_posix()
        volume.make_dir(posixpath.join(path, inside), mode=mode, force=True)
        for each in sorted(folder.iterdir()):
            name, kind = each.relative_to(top).as_posix(), each.lstat().st_mode
            if ignore.matches(name, stat.S_ISDIR(kind)):
                continue
            if stat.S_ISDIR(kind):
                pending.append(each)
            elif stat.S_ISREG(kind):
                _upload_file(str(each.absolute()), volume, posixpath.join(path, name), meter)
            else:
                yield name


def _upload_file(source: str, volume: Volume, path: str, meter: progress.Meter) -> None:
    opened = io.FileIO(stdio.STDIN, closefd=False) if source == STREAM else io.FileIO(source)
    with Metered(opened) as file:
        file.meter, file.before = meter, meter.done
        own, mode = os.fstat(file.fileno()).st_mode, None
        if source != STREAM and stat.S_ISREG(own) and sys.platform != "win32":
            old = _look_up(volume, path)
            is_file = old and old.type is VolumeFileType.FILE
            mode = merged_mode(old.mode, own) if old and is_file else own & 0o777
        volume.write_file(path, file, mode=mode, force=True)


def download(volume: Volume, path: str, target: str, patterns: Sequence[str]) -> None:
    entry = volume.get_info(path)
    is_folder, local = entry.type is _FOLDER, Path(target)
    if target == STREAM:
        if is_folder:
            raise Failure(f"{path} is a folder, so it cannot go to stdout", "Name a local folder.")
        with progress.shown(f"Copying {path}", wanted=not os.isatty(stdio.STDOUT)) as meter:
            _download_file(volume, path, stdio.STDOUT, meter)
        return
    if local.is_dir() or (target.endswith(("/", os.sep)) and not is_folder):
        local /= name_of(path)
    with progress.shown(f"Copying {path}") as meter:
        if not is_folder:
            # A symlink is read through, and its own mode says nothing.
            mode = entry.mode & 0o777 if entry.type is VolumeFileType.FILE else 0o644
            with replacing(local, mode) as file:
                _download_file(volume, path, file.fileno(), meter)
            return
        if local.exists() and not local.is_dir():
            raise Failure(f"{path} is a folder, and {local} is not", "Choose another target.")
        local.mkdir(parents=True, exist_ok=True)
        skipped = [*_download_folder(volume, path, local, _ignoring(patterns), meter)]
    _mention(skipped)


def _download_folder(
    volume: Volume, path: str, top: Path, ignore: Ignore, meter: progress.Meter
) -> Iterator[str]:
    """Yields what it leaves out. Sandboxes chose these names, so none may lead out of `top`."""
    pending = [""]
    while pending:
        inside = pending.pop()
        for entry in volume.list(posixpath.join(path, inside)):
            name = posixpath.join(inside, entry.name)
            if entry.name in ("", "..") or PurePath(entry.name).name != entry.name:
                raise Failure(f"{name!r} cannot be a file's name on this machine")
            if ignore.matches(name, entry.type is _FOLDER):
                continue
            if entry.type not in (_FOLDER, VolumeFileType.FILE):
                yield name
                continue
            if (local := top / name).is_symlink():
                local.unlink()
            if entry.type is _FOLDER:
                local.mkdir(entry.mode & 0o777 | 0o700, exist_ok=True)
                pending.append(name)
            else:
                with replacing(local, entry.mode & 0o777) as file:
                    _download_file(volume, posixpath.join(path, name), file.fileno(), meter)


def _download_file(volume: Volume, path: str, fd: int, meter: progress.Meter) -> None:
    with volume.read_file(path, "stream") as pieces:
        for piece in pieces:
            stdio.write(fd, piece)
            meter.done += len(piece)
