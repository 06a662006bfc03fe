"""The systemd service that `sandlot install` sets up."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from sandlot._local import SetupError, did_not_start

NAME = "sandlot.service"
UNIT = Path("/etc/systemd/system", NAME)
_BOOTED = Path("/run/systemd/system")  # see sd_booted(3)
_MARK = "# Written by `sandlot install`, for the data folder "
_QUIET_SECONDS = 5


def is_running() -> bool:
    return _BOOTED.is_dir()


def require() -> None:
    if not is_running():
        raise SetupError(
            "systemd is not running on this machine, so no service can be installed",
            "Use `sudo sandlot start`, or have your own init system run `sandlot serve`.",
        )


def _quoted(word: str) -> str:
    """Each of a unit's settings has rules of its own for these characters."""
    if not word.isprintable() or set(word) & set("\"'\\%$") or word != word.strip():
        raise SetupError(
            f"a service cannot use the path {word!r}",
            "Choose one with no quote, backslash, % or $.",
        )
    return f'"{word}"' if " " in word else word


def unit(program: Sequence[str], folder: Path, owner: int) -> str:
    command = " ".join(map(_quoted, [*program, "serve", f"--data-dir={folder}"]))
    return f"""\
{_MARK}{folder}
# The next install replaces it. To change it, use: systemctl edit sandlot
[Unit]
Description=Sandlot, isolated sandboxes for AI agents
Wants=network-online.target
After=network-online.target
RequiresMountsFor={_quoted(str(folder))}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
# Who is given the local key, if a new one is made.
Environment=SUDO_UID={owner}
Restart=on-failure
RestartSec=2
# The first start builds the base template.
TimeoutStartSec=infinity
TimeoutStopSec=120
# On cgroup v1 the sandboxes are beneath this unit's groups, and must outlive its process.
Delegate=yes
KillMode=process
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
"""


def installed_for() -> Path | None:
    """The data folder in the unit, if `sandlot install` has written one."""
    with suppress(OSError, ValueError):
        if (line := UNIT.read_text().partition("\n")[0]).startswith(_MARK):
            return Path(line.removeprefix(_MARK))
    return None


def serves(folder: Path) -> bool:
    return installed_for() == folder.resolve() and is_running()


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )


def control(*arguments: str) -> None:
    if (result := _run("systemctl", *arguments)).returncode != 0:
        raise SetupError(f"systemctl {arguments[0]} failed: {result.stderr.strip()}")


def start() -> None:
    """Returns once it serves. A start that takes a while shows the server's log on stderr."""
    journal = ["journalctl", "--quiet", "--output=cat", f"--since=@{time.time():.6f}"]
    journal.append(f"_SYSTEMD_UNIT={NAME}")
    null = subprocess.DEVNULL
    with ExitStack() as stack:

        def begin(command: list[str], stdout: int, stderr: int) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(command, stdin=null, stdout=stdout, stderr=stderr)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        starting = begin(["systemctl", "start", NAME], null, subprocess.PIPE)
        try:
            _, refusal = starting.communicate(timeout=_QUIET_SECONDS)
        except subprocess.TimeoutExpired:
            if sys.stderr:
                begin([*journal, "--follow", "--no-tail", "--no-pager"], 2, null)
            _, refusal = starting.communicate()
    if starting.returncode != 0:
        _run("systemctl", "stop", NAME)  # or it would be tried again for ever
        _run("journalctl", "--sync")
        said = _run(*journal).stdout or refusal.decode(errors="replace").partition("\n")[0]
        raise did_not_start(said, "For the log, run: journalctl -u sandlot")


def say_ready() -> None:
    """If systemd is waiting for this process to serve. See sd_notify(3)."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)
