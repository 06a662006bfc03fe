"""`sandlot snapshot`, which is also `sandlot sandbox snapshot`, as E2B has it."""

from typing import Annotated

import typer

from sandlot import Sandbox, SnapshotInfo
from sandlot.cli import completion, display, options, progress, stdio

_group = typer.Typer(help="Save sandboxes as they are, to start others from or to roll back to.")
app = typer.Typer()
app.add_typer(_group, name="snapshot")


@_group.command()
def create(
    sandbox_id: options.SandboxId,
    name: Annotated[
        str | None, typer.Option("--name", "-n", help="A name to use in place of its id.")
    ] = None,
    files_only: options.FilesOnly = False,
    as_json: options.Json = False,
) -> None:
    """Save a running sandbox, and print the snapshot's id, which --template takes."""
    with progress.shown("Saving"):
        made = Sandbox.create_snapshot(sandbox_id, name, mode="filesystem" if files_only else None)
    if as_json:
        display.as_json(made)
    else:
        stdio.say(made.snapshot_id)


def _row(each: SnapshotInfo) -> tuple[object, ...]:
    return (
        each.snapshot_id,
        each.sandbox_id,
        display.marked("memory and files" if each.mode == "full" else "files", each.isolation),
        display.size(each.size_bytes or 0),
        each.created_at and display.moment(each.created_at),
    )


@_group.command("list")
def list_(
    sandbox_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="Only this sandbox's.", autocompletion=completion.sandbox_ids
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", "-n", help="Only those with this name or id.")
    ] = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List the snapshots, newest first."""
    if "" in (sandbox_id, name):  # from an unset variable, it would match them all
        raise typer.BadParameter("an id or a name is empty")
    found = [*Sandbox.list_snapshots(sandbox_id, name=name)]
    if as_json:
        display.as_json([each.snapshot_id for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.snapshot_id)
    else:
        display.table(("ID", "SANDBOX", "KEEPS", "SIZE", "CREATED"), map(_row, found))


@_group.command()
def delete(
    snapshots: Annotated[
        list[str],
        typer.Argument(
            metavar="SNAPSHOT...", help="Names or ids.", autocompletion=completion.snapshots
        ),
    ],
) -> int:
    """Delete snapshots. Prints each."""
    missed = False
    for snapshot in dict.fromkeys(snapshots):
        if Sandbox.delete_snapshot(snapshot):
            stdio.say(snapshot)
        else:
            missed = True
            hint = "`sandlot snapshot list` shows those that exist."
            stdio.warn(f"there is no snapshot {snapshot}", hint)
    return 1 if missed else 0
