"""`sandlot df`, and `sandlot prune` beside it."""

from typing import Annotated

import typer

from sandlot import Template
from sandlot.cli import display, options, prune, stdio
from sandlot.cli.completion import short_name

app = typer.Typer()
app.add_typer(prune.app)


@app.command()
def df(
    clear_cache: Annotated[
        bool, typer.Option("--clear-cache", help="First empty the build cache.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show what uses the server's disk."""
    if clear_cache:
        stdio.tell(f"Freed {display.size(Template.clear_build_cache())}")
    disk, size = Template.get_disk_usage(), display.size
    if as_json:
        display.as_json(disk)
        return
    kinds = ((each.kind, each.count, size(each.size_bytes)) for each in disk.usage)
    display.table(("KIND", "COUNT", "SIZE"), kinds)
    stdio.say("")
    templates = (
        (short_name(each.name), each.builds, size(each.size_bytes), size(each.unique_bytes))
        for each in sorted(disk.templates, key=lambda each: each.unique_bytes, reverse=True)
    )
    display.table(("TEMPLATE", "BUILDS", "SIZE", "UNSHARED"), templates)
    stdio.say("")
    stdio.say(
        f"{size(disk.free_bytes)} of {size(disk.total_bytes)} is free. "
        f"The build cache may take {size(disk.cache_budget_bytes)}."
    )
