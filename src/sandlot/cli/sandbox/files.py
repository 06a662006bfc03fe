"""`sandlot sandbox cp | diff`."""

import os
import re
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from sandlot import FileType
from sandlot.cli import completion, display, lease, options, progress, stdio, transfer

app = typer.Typer()

# One letter would be a drive on Windows.
_IN_SANDBOX = re.compile(r"([a-z0-9]{2,}):(.*)", re.DOTALL)


def _place(text: str) -> tuple[str | None, str]:
    if not text:
        raise typer.BadParameter("a path is empty")
    found = _IN_SANDBOX.fullmatch(text)
    return (found[1], found[2] or "~") if found else (None, text)


@app.command()
def cp(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A path, ID:PATH, or - for stdin.",
            autocompletion=completion.places,
        ),
    ],
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="A path, ID:PATH, or - for stdout.",
            autocompletion=completion.places,
        ),
    ],
    ignore: options.Ignore = None,
    user: options.User = None,
) -> None:
    """Copy a file or a folder into or out of a sandbox."""
    (from_id, from_path), (to_id, to_path) = _place(source), _place(target)
    patterns = ignore or ()
    if from_id and to_id:
        giver, taker = lease.borrow(from_id), lease.borrow(to_id)
        with tempfile.TemporaryDirectory(prefix="sandlot-") as spool:
            transfer.download(giver, from_path, spool, patterns, user)
            copy = f"{Path(spool)}{os.sep}{transfer.name_of(from_path) or '.'}"
            transfer.upload(copy, taker, to_path, (), user)
    elif from_id:
        transfer.download(lease.borrow(from_id), from_path, to_path, patterns, user)
    elif to_id:
        transfer.upload(from_path, lease.borrow(to_id), to_path, patterns, user)
    else:
        raise typer.BadParameter("SOURCE or TARGET must be in a sandbox, as ID:PATH")


@app.command()
def diff(
    sandbox_id: options.SandboxId,
    path: Annotated[str, typer.Argument(metavar="PATH", help="Where to look.")] = "/",
    as_json: options.Json = False,
) -> None:
    """List the files that were added (A), changed (C) and deleted (D) since a sandbox began."""
    sandbox = lease.borrow(sandbox_id)
    with progress.shown("Comparing"):
        changes = sandbox.files.changes(path)
    if as_json:
        display.as_json(changes)
        return
    for change in changes:
        slash = "/" if change.type is FileType.DIR and change.path != "/" else ""
        stdio.say(f"{change.kind.name[0]} {change.path}{slash}")
