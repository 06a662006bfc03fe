"""`sandlot sandbox logs | metrics`."""

import time
from collections.abc import Iterator
from typing import Annotated

import typer

from sandlot import ConnectionConfig, Sandbox, SandboxLogEntry, SandboxNotFoundException
from sandlot.cli import display, options, stdio

app = typer.Typer()

_POLL_SECONDS = 0.5


def _entries(sandbox_id: str, follow: bool) -> Iterator[SandboxLogEntry]:
    yield from (seen := Sandbox.get_logs(sandbox_id))
    # Named, so that following does not start the server again once it has been stopped.
    server = ConnectionConfig().get_api_params()
    while follow:
        time.sleep(_POLL_SECONDS)
        try:
            Sandbox.get_info(sandbox_id, **server)
        except SandboxNotFoundException:
            follow = False
        try:
            latest = Sandbox.get_logs(sandbox_id, seen[-1].timestamp if seen else None, **server)
        except SandboxNotFoundException:  # a sandbox that is killed takes its log with it
            return
        yield from (entry for entry in latest if entry not in seen)
        seen = latest or seen


@app.command()
def logs(
    sandbox_id: options.SandboxId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the sandbox ends.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, an event a line.")] = False,
) -> None:
    """Show what has happened to a sandbox. Commands' output is not logged."""
    for entry in _entries(sandbox_id, follow):
        if as_json:
            display.as_json(entry, indent=None)
        else:
            stdio.say(f"{display.moment(entry.timestamp)} {entry.level:<5} {entry.message}")


@app.command()
def metrics(
    sandbox_id: options.SandboxId,
    tail: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many samples; 0 for the last hour's.")
    ] = 12,
    as_json: options.Json = False,
) -> None:
    """Show a sandbox's use of CPU, memory and disk, sampled every 5 s."""
    samples = Sandbox.get_metrics(sandbox_id)[-tail:]
    if as_json:
        display.as_json(samples)
        return
    rows = (
        (
            display.moment(each.timestamp),
            f"{each.cpu_used_pct:.1f}% of {each.cpu_count}",
            f"{display.size(each.mem_used)} of {display.size(each.mem_total)}",
            f"{display.size(each.disk_used)} of {display.size(each.disk_total)}",
        )
        for each in samples
    )
    display.table(("TIME", "CPU", "MEMORY", "DISK"), rows)
