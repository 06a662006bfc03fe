"""Starts the local server in the background. Only root can."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

from sandlot import _systemd
from sandlot._local import LOCK_FILE, URL_FILE, SetupError, did_not_start, lock_holder

LOG_FILE = "server.log"
_QUIET_SECONDS = 5
_MAX_LOG_BYTES = 16 << 20


def start(folder: Path) -> bool:
    """Returns once the folder's server is serving: true if this call started it.

    Of several callers, one starts it and the rest wait. A start that takes a while, as the first
    does, shows the server's log on stderr. If the service is installed for this folder, that is
    what starts.
    """
    if _systemd.serves(folder):
        if is_stopped := lock_holder(folder / URL_FILE) is None:
            _systemd.start()
        return is_stopped
    try:
        folder.mkdir(parents=True, exist_ok=True)
        log = os.open(folder / LOG_FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise SetupError(f"cannot use {folder} as the data folder: {error.strerror}") from error
    with os.fdopen(log, "rb") as file:
        file.seek(0, os.SEEK_END)
        follower = _Follower(file)
        try:
            while lock_holder(folder / URL_FILE) is None:
                # A server that is still starting, or stopping, holds the folder.
                is_free = _try_lock(log) and lock_holder(folder / LOCK_FILE) is None
                if is_free and _launch(folder, follower):
                    return True
                follower.wait()
        finally:
            fcntl.flock(log, fcntl.LOCK_UN)  # a child forked meanwhile shares the lock
    return False


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _Follower:
    def __init__(self, log: BinaryIO) -> None:
        self.log = log
        self._quiet_until = time.monotonic() + _QUIET_SECONDS

    def wait(self) -> None:
        time.sleep(0.02)
        if time.monotonic() > self._quiet_until and sys.stderr:
            sys.stderr.write(self.log.read().decode(errors="replace"))


def _launch(folder: Path, follower: _Follower) -> bool:
    """False if a server that was started some other way took the folder first."""
    path = folder / LOG_FILE
    if path.stat().st_size > _MAX_LOG_BYTES:
        os.truncate(path, 0)
    began = follower.log.seek(0, os.SEEK_END)
    environment = dict(os.environ)
    if config := environment.get("SANDLOT_CONFIG"):
        environment["SANDLOT_CONFIG"] = str(Path(config).absolute())
    # The shell ends at once, so the server is not this program's child to wait for, and it holds
    # none of this program's descriptors or folders. `-P` keeps it from importing from `/`.
    server = [sys.executable, "-P", "-m", "sandlot", "serve", f"--data-dir={folder}"]
    pid = subprocess.check_output(
        ["/bin/sh", "-c", '"$@" >>"$0" 2>&1 & echo $!', path, *server],
        stdin=subprocess.DEVNULL,
        cwd="/",
        env=environment,
        start_new_session=True,
    )
    while lock_holder(folder / URL_FILE) != int(pid):
        if not _is_alive(int(pid)):
            if lock_holder(folder / LOCK_FILE) is not None:
                return False
            follower.log.seek(began)
            raise did_not_start(follower.log.read().decode(errors="replace"), f"The log is {path}.")
        follower.wait()
    return True


def _is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
