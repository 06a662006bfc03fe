"""Running runc. The calling thread must be in the stage, with a BUNDLE of its own."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from sandlot.server.runtime.container import stage
from sandlot.server.runtime.container.home import Home
from sandlot.server.runtime.descriptors import closing

_SECONDS = 120
_SLOWEST_DISK = 20 << 20  # bytes a second
_ORPHAN_SECONDS, _ORPHAN_SAVING_SECONDS = 10, 600


def exits(pidfd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def start_options(home: Home) -> tuple[str | Path, ...]:
    return "--detach", "--bundle", stage.BUNDLE, "--pid-file", home.pid_file


def call(
    home: Home,
    verb: str,
    *options: str | Path,
    moving: int = 0,
    env: Mapping[str, str] = {},
    wait: Callable[[int, float], bool] = exits,
) -> None:
    """`moving` is the most bytes that it may have to read or write."""
    log = stage.BUNDLE / "runc.log"
    command: list[str | Path] = [
        *(stage.RUNC, "--root", home.runc_state, "--log", log, "--log-format", "json"),
        *(verb, *options, home.name),
    ]
    # The agent inherits these descriptors. The environment is not the server's, so that runc does
    # not act on the NOTIFY_SOCKET or LISTEN_FDS that systemd gave it.
    null = subprocess.DEVNULL
    with (
        subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, env=env, start_new_session=True
        ) as runc,
        closing(os.pidfd_open(runc.pid)) as pidfd,
    ):
        seconds = _SECONDS + moving // _SLOWEST_DISK
        if not wait(pidfd, seconds):  # Popen.wait with a timeout polls, which adds delay
            os.killpg(runc.pid, signal.SIGKILL)  # CRIU too
            raise TimeoutError(f"runc {verb} took over {seconds} s")
    if runc.returncode != 0:
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        reason = json.loads(lines[-1])["msg"] if lines else f"status {runc.returncode}"
        raise OSError(f"runc failed: {reason}")


def outwait(machines: Path) -> None:
    """A runc that outlived its server would go on making things after the sweep."""
    ours = bytes(stage.RUNC) + b"\0--root\0" + bytes(machines) + b"/"
    # Not a glob, which fails if a process ends under it.
    for process in (each for each in Path("/proc").iterdir() if each.name.isdecimal()):
        with suppress(OSError), closing(os.pidfd_open(int(process.name))) as pidfd:
            if not (command := (process / "cmdline").read_bytes()).startswith(ours):
                continue
            # CRIU must be left to let go of the processes that it is saving.
            saving = b"\0checkpoint\0" in command
            if not exits(pidfd, _ORPHAN_SAVING_SECONDS if saving else _ORPHAN_SECONDS):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                exits(pidfd, _ORPHAN_SECONDS)
