"""Finds what a root service would rely on, and someone else could change."""

import json
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import sandlot
from sandlot._local import SetupError
from sandlot.server.agent import binary

# -I, so that neither variables nor a user's own packages decide what is imported.
PYTHON = (sys.executable, "-I")
_ASK = "import json, sys, sandlot; print(json.dumps([sandlot.__file__, *sys.path]))"


def code() -> list[Path]:
    """The files and folders that the service would run code from."""
    asked = subprocess.run([*PYTHON, "-c", _ASK], capture_output=True, check=False)
    package, *searched = json.loads(asked.stdout) if asked.returncode == 0 else [""]
    if Path(package).resolve() != Path(sandlot.__file__).resolve():
        raise SetupError(
            f"{sys.executable} finds this Sandlot only through PYTHONPATH or a user's own folder",
            "Install it in a virtual environment, as docs/deployment.md shows.",
        )
    return [*map(Path, (sys.executable, *searched)), Path(sys.prefix, "pyvenv.cfg"), binary.GUEST]


def writable_by_others(paths: Iterable[Path], *, within: bool) -> Path | None:
    """The first that is not root's alone: of these, those above them, and maybe those within."""
    seen: set[str] = set()
    for path in paths:
        for each, status in _relied_on(str(path), within, seen):
            mode = status.st_mode
            # A link's mode means nothing, and in a folder like /tmp root's entries are safe.
            is_guarded = stat.S_ISLNK(mode) or (
                mode & stat.S_ISVTX and Path(each) in path.parents and path.exists()
            )
            is_shared = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid != 0)
            if status.st_uid != 0 or (is_shared and not is_guarded):
                return Path(each)
    return None


def _relied_on(path: str, within: bool, seen: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    for each in (*reversed(Path(path).parents), Path(path)):
        if os.path.lexists(each):
            yield str(each), each.lstat()
    if (real := os.path.realpath(path)) != path:
        yield from _relied_on(real, within, seen)
    elif within and Path(path).is_dir():
        yield from _beneath(path, seen)


def _beneath(folder: str, seen: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    if folder in seen:
        return
    seen.add(folder)
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield from _relied_on(entry.path, True, seen)
                continue
            yield entry.path, entry.stat()
            if entry.is_dir():
                yield from _beneath(entry.path, seen)
