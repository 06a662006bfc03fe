"""`sandlot start` and `sandlot stop`: the local server, in the background."""

import os
import select
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from sandlot import ApiParams, Sandbox, _local, _systemd
from sandlot._local import LOCK_FILE, URL_FILE, lock_holder
from sandlot._shared.discovery import NotRunning
from sandlot.cli import every_team, options, progress, removal, stdio
from sandlot.cli.errors import Failure, require_linux

app = typer.Typer()

_STOP_SECONDS = 120


def _folder(data_dir: Path | None) -> Path:
    require_linux()
    return data_dir.absolute() if data_dir else _local.data_folder()


@app.command()
def start(data_dir: options.DataDir = None) -> None:
    """Start the local server in the background, unless it is running."""
    folder = _folder(data_dir)
    from sandlot import _launcher  # only for Linux

    if os.geteuid() != 0 and lock_holder(folder / URL_FILE) is None:
        raise Failure("only root can start the server", NotRunning(folder).hint)
    started = os.geteuid() == 0 and _launcher.start(folder)
    url = (folder / URL_FILE).read_text().strip()
    stdio.say(f"The server {'has started' if started else 'is already running'} at {url}")


def _kill_sandboxes(folder: Path) -> int:
    if lock_holder(folder / URL_FILE) is None:
        raise Failure("the server is still starting, or already stopping", "Try again in a moment.")
    endpoint = _local.local_endpoint(folder)
    killed = 0
    for team in every_team.options(ApiParams(api_url=endpoint.url, api_key=endpoint.api_key)):
        ids = [each.sandbox_id for each in Sandbox.list(**team)]
        killed += sum(was_running for _, was_running in removal.kill_each(ids, team))
    return killed


@app.command()
def stop(
    data_dir: options.DataDir = None,
    kill_sandboxes: Annotated[
        bool, typer.Option("--kill-sandboxes", help="Remove its sandboxes first, paused ones too.")
    ] = False,
) -> None:
    """Stop the local server. Its sandboxes keep running."""
    folder = _folder(data_dir)
    is_running = _server_pid(folder) is not None
    outcome = "Its sandboxes keep running; `sandlot start` takes them up again."
    if is_running and kill_sandboxes:
        outcome = f"Sandboxes removed: {_kill_sandboxes(folder)}."
    stop_server(folder)
    stdio.say(f"The server has stopped. {outcome}" if is_running else "The server is not running.")
    if kill_sandboxes and not is_running and (folder / LOCK_FILE).exists():
        stdio.warn("no sandbox was removed", "If any were left running, `sandlot start` first.")


def stop_server(folder: Path) -> None:
    """However it was started, if it was."""
    if _systemd.serves(folder) and os.geteuid() == 0:
        with progress.shown("Stopping the service"):
            _systemd.control("stop", _systemd.NAME)  # also if it is between two tries
    if (pid := _server_pid(folder)) is None:
        return
    with ExitStack() as stack, suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        stack.callback(os.close, process)
        signal.pidfd_send_signal(process, signal.SIGTERM)
        with progress.shown("Stopping the server"):
            has_gone = select.select([process], [], [], _STOP_SECONDS)[0]
        if not has_gone:
            raise Failure(
                f"the server has not stopped after {_STOP_SECONDS} s",
                f"Its sandboxes would survive: kill -KILL {pid}",
            )


def _server_pid(folder: Path) -> int | None:
    """Fails unless this process could stop it."""
    if (pid := lock_holder(folder / LOCK_FILE)) is None:
        return None
    if pid <= 0:  # to kill(2), that would mean a whole group of processes
        raise Failure("the server is in another pid namespace", "Stop it where it was started.")
    try:
        os.kill(pid, 0)
    except PermissionError:
        raise Failure("only root can stop the server", "Run this with sudo.") from None
    except ProcessLookupError:
        return None
    return pid
