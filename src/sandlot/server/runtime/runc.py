"""Running runc. The calling thread must be in the stage, with a BUNDLE of its own."""

import fcntl
import json
import os
import select
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from sandlot.server.runtime import stage
from sandlot.server.runtime.descriptors import closing, opened
from sandlot.server.runtime.home import Home

_SECONDS = 120
_SLOWEST_DISK = 20 << 20  # bytes a second
_ORPHAN_SECONDS, _ORPHAN_SAVING_SECONDS = 10, 600


def exits(pidfd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def start_options(pid_file: Path) -> tuple[str | Path, ...]:
    return "--detach", "--bundle", stage.BUNDLE, "--pid-file", pid_file


def _spawn(command: Sequence[str | Path], env: Mapping[str, str], fds: Sequence[int]) -> int:
    """Popen cannot give descriptors other numbers."""
    with ExitStack() as stack:
        clear = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(fds)) for fd in fds)
        copies = [stack.enter_context(closing(fd)) for fd in clear]
        return os.posix_spawn(
            command[0],
            [*map(str, command)],
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(copies)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
        )


def call(
    home: Home,
    verb: str,
    *options: str | Path,
    moving: int = 0,
    env: Mapping[str, str] = {},
    wait: Callable[[int, float], bool] = exits,
    fds: Sequence[int] = (),
) -> None:
    """`moving` is the most bytes that it may have to read or write.

    A process that it starts has `fds` as its descriptors from 2 on, and /dev/null before those.
    """
    log = stage.BUNDLE / "runc.log"
    command: list[str | Path] = [
        *(stage.RUNC, "--root", home.runc_state, "--log", log, "--log-format", "json"),
        *(verb, *options, *(["--preserve-fds", str(len(fds) - 1)] if fds else []), home.name),
    ]
    # The environment is not the server's, so that runc does not act on the NOTIFY_SOCKET or
    # LISTEN_FDS that systemd gave it.
    with opened(os.devnull, os.O_RDWR) as null:
        pid = _spawn(command, env, [null, null, *(fds or [null])])
    try:
        with closing(os.pidfd_open(pid)) as pidfd:
            if not wait(pidfd, seconds := _SECONDS + moving // _SLOWEST_DISK):
                os.killpg(pid, signal.SIGKILL)  # CRIU too
                raise TimeoutError(f"runc {verb} took over {seconds} s")
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status != 0:
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        reason = json.loads(lines[-1])["msg"] if lines else f"status {status}"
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
