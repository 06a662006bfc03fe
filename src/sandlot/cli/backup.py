"""`sandlot backup` and `sandlot restore`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from sandlot import _local
from sandlot._shared.quantities import size
from sandlot.cli import options, progress, stdio
from sandlot.cli.errors import Failure, require_linux

app = typer.Typer()


def require_root(to: str) -> None:
    require_linux()
    if os.geteuid() != 0:
        raise Failure(f"only root can {to}", "Run this with sudo.")


@app.command()
def backup(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A new file, such as sandlot.tar.zst.")
    ],
    data_dir: options.DataDir = None,
) -> None:
    """Write the data folder of a stopped server to one file, keys and secrets included."""
    require_root("make a backup")
    from sandlot._deploy.backup import back_up
    from sandlot.server import settings

    chosen = settings.load(None, data_dir=data_dir)
    with progress.shown("Backing up") as meter:
        alive = back_up(chosen, file, meter)
    stdio.say(f"{chosen.data_dir} is backed up in {file} ({size(file.stat().st_size)}).")
    if alive:
        stdio.say(f"Running or frozen sandboxes, of which it has the files alone: {alive}.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `sandlot backup` wrote.")],
    data_dir: options.DataDir = None,
) -> None:
    """Check a backup, and unpack it into an empty or new data folder."""
    require_root("restore a backup")
    from sandlot._deploy import backup

    folder = (data_dir or _local.data_folder()).resolve()
    with progress.shown("Restoring") as meter:
        backup.restore(file, folder, meter)
    stdio.say(f"Restored. To use it: sudo sandlot start --data-dir={shlex.quote(str(folder))}")
