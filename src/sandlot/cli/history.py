"""`sandlot history`."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated

import typer

from sandlot import EndedSandbox, History, HistoryQuery, HistoryTotal
from sandlot.cli import display, options, stdio

app = typer.Typer()

_LATEST = 100
_SPENDING = ("RAN", "CPU", "PEAK MEMORY")


def _ago(seconds: float | None) -> datetime | None:
    now = datetime.now(UTC)
    return None if seconds is None else now - timedelta(seconds=min(seconds, now.timestamp()))


def _duration(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 120 else display.span(seconds)


def _spending(spent: EndedSandbox | HistoryTotal) -> tuple[str, str, str]:
    peak = display.size(spent.peak_memory_bytes)
    return _duration(spent.run_seconds), _duration(spent.cpu_seconds), peak


def _show_one(ended: EndedSandbox) -> None:
    rows = [
        ("ID", ended.sandbox_id),
        ("Template", ended.name or ended.template_id),
        ("Build", ended.build_id),
        ("CPUs", ended.cpu_count),
        ("Memory", display.size(ended.memory_mb << 20)),
        ("Started", display.moment(ended.started_at)),
        ("Ended", display.moment(ended.ended_at)),
        ("Why", f"{ended.end_kind}: {ended.end_reason}"),
        *zip(("Ran", "CPU time", "Peak memory"), _spending(ended), strict=True),
        ("Transcript", "yes" if ended.has_transcript else "no"),
        *(("Metadata", pair) for pair in display.pairs(ended.metadata)),
    ]
    display.table(None, rows)


def _show_totals(by: str | None, totals: list[HistoryTotal]) -> None:
    lacking = "(all)" if by is None else "(none)"
    rows = (
        (lacking if each.value is None else each.value, each.sandboxes, *_spending(each))
        for each in totals
    )
    display.table(("VALUE", "SANDBOXES", *_SPENDING), rows)


def _show_list(found: list[EndedSandbox]) -> None:
    rows = (
        (
            each.sandbox_id,
            each.name or each.template_id,
            display.moment(each.ended_at),
            each.end_kind,
            *_spending(each),
            " ".join(display.pairs(each.metadata)),
        )
        for each in found
    )
    display.table(("ID", "TEMPLATE", "ENDED", "WHY", *_SPENDING, "METADATA"), rows)


@app.command()
def history(
    sandbox_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Show all about this one.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="Add them up for each value of this label.")
    ] = None,
    total: Annotated[bool, typer.Option("--total", help="Add them all up.")] = False,
    template: options.WithTemplate = None,
    metadata: options.WithMetadata = None,
    since: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds, metavar="TIME", help="Only those that ended in the last 2h, 7d."
        ),
    ] = None,
    until: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds, metavar="TIME", help="Only those that ended longer ago."
        ),
    ] = None,
    limit: Annotated[
        int,
        typer.Option("--limit", "-n", min=1, max=1 << 31, metavar="N", help="How many to list."),
    ] = _LATEST,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List the sandboxes that have ended, last first, with why, and what each used."""
    query = HistoryQuery(options.labels(metadata) or None, template, _ago(since), _ago(until))
    if [sandbox_id is not None, by is not None, total, quiet].count(True) > 1:
        raise typer.BadParameter("give only one of ID, --by, --total and --quiet")
    if sandbox_id is not None:
        if query != HistoryQuery():
            raise typer.BadParameter("an ID takes no filter")
        (display.as_json if as_json else _show_one)(History.get_info(sandbox_id))
    elif total or by is not None:
        totals = History.get_totals(by, query)
        if as_json:
            display.as_json(totals)
        else:
            _show_totals(by, totals)
    else:
        rest = iter(History.list(query))
        found = [*islice(rest, limit)]
        if as_json:
            display.as_json([each.sandbox_id for each in found] if quiet else found)
        elif quiet:
            for each in found:
                stdio.say(each.sandbox_id)
        else:
            _show_list(found)
        if next(rest, None):
            stdio.tell(f"These are the last {limit}. A larger --limit lists more.")
