"""`sandlot events`."""

import json
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Annotated, TypedDict

import typer

from sandlot import EventInfo, Events, SandboxUnreachableException
from sandlot.cli import display, options, stdio

app = typer.Typer()

_LATEST = 20
_HEADINGS = ("ID", "TIME", "TEAM", "TYPE", "SUBJECT", "BY", "DETAILS")
# Too long for a line, and of more use to a program, which has --json.
_LEFT_OUT = ("templateID", "buildID", "endAt")


class _Wanted(TypedDict):
    types: list[str]
    subject_id: str | None
    all_teams: bool


def _row(event: EventInfo) -> tuple[str, ...]:
    details = (
        f"{name}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
        for name, value in event.data.items()
        if value not in (None, {}) and (name not in _LEFT_OUT or len(event.data) == 1)
    )
    return (
        str(event.id),
        display.moment(event.timestamp),
        event.team or "-",
        event.type,
        event.subject_id,
        event.key_id or "-",
        " ".join(details),
    )


def _past(wanted: _Wanted, after: int | None, limit: int | None) -> list[EventInfo]:
    found = takewhile(lambda each: each.id > (after or 0), Events.list(**wanted))
    return [*islice(found, limit)][::-1]


def _followed(wanted: _Wanted, after: int | None, limit: int | None) -> Iterator[EventInfo]:
    stream = Events.stream(after=after, **wanted)  # first, so that nothing falls between the two
    yield from (past := _past(wanted, None, limit) if after is None else [])
    try:
        yield from (each for each in stream if not past or each.id > past[-1].id)
    except SandboxUnreachableException as error:
        error.hint = f"Once it is back, --after {stream.cursor} goes on from here."
        raise


@app.command()
def events(
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Then print each as it comes, until Ctrl-C.")
    ] = False,
    types: options.EventTypes = None,
    subject: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those about this sandbox, build or key.")
    ] = None,
    all_teams: options.AllTeams = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=0,
            max=1 << 31,
            metavar="N",
            help="How many of the latest.",
            show_default=str(_LATEST),
        ),
    ] = None,
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="ID", help="Instead, all since this event; 0 for every one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, an event a line.")] = False,
) -> None:
    """Show the audit log, oldest first: what was created, changed and ended, and by which key."""
    if after is not None and limit is not None:
        raise typer.BadParameter("give either --limit or --after")
    if after is None and limit is None:
        limit = _LATEST
    wanted = _Wanted(types=options.event_types(types), subject_id=subject, all_teams=all_teams)
    found = (_followed if follow else _past)(wanted, after, limit)
    if not (follow or as_json):
        display.table(_HEADINGS, map(_row, found))
        return
    for event in found:
        if as_json:
            display.as_json(event, indent=None)
        else:
            stdio.say("  ".join(_row(event)).rstrip())
