"""`sandlot sandbox transcript`."""

import shlex
from typing import Annotated

import typer

from sandlot import Sandbox, TranscriptCommand, TranscriptEntry
from sandlot.cli import display, options

app = typer.Typer()


def _outcome(command: TranscriptCommand) -> str:
    if command.error is not None:
        return "not started"
    if command.exit_code is None:
        return "no exit"
    return f"exit {command.exit_code}" if command.exit_code >= 0 else command.status or "killed"


def _cells(entry: TranscriptEntry) -> tuple[str, str]:
    """The outcome, and what was asked for."""
    if entry.kind == "cut":
        return "", f"no later {entry.of} was entered: there was no more room"
    if entry.kind == "egress":
        host = entry.name or entry.address or ""
        place = host if entry.port is None else f"{host}:{entry.port}"
        sizes = f"sent {display.size(entry.bytes_sent)}, got {display.size(entry.bytes_received)}"
        return entry.verdict, f"{entry.protocol} {place} ({entry.reason or sizes})"
    rest = " (shortened)" if entry.truncated else ""
    if entry.kind == "cell":
        return "", f"{entry.language}: {entry.code}{rest}"
    why = "" if entry.error is None else f" ({entry.error})"
    return _outcome(entry), shlex.join(entry.argv) + rest + why


@app.command()
def transcript(
    sandbox_id: options.SandboxId,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, an entry a line.")] = False,
) -> None:
    """Show the commands, cells and egress of a sandbox made with --transcript, ended or not."""
    entries = Sandbox.get_transcript(sandbox_id)
    if as_json:
        for entry in entries:
            display.as_json(entry, indent=None)
    else:
        rows = ((display.moment(each.timestamp), each.kind, *_cells(each)) for each in entries)
        display.table(("TIME", "KIND", "OUTCOME", "WHAT"), rows)
