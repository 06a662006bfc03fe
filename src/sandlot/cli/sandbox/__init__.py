"""`sandlot sandbox`."""

import typer

from sandlot.cli import snapshot
from sandlot.cli.sandbox import (
    commands,
    files,
    lifecycle,
    network,
    observation,
    pausing,
    ports,
    transcript,
)

_group = typer.Typer(help="Create, use and remove sandboxes that outlast one command.")
for _module in (
    lifecycle,
    pausing,
    commands,
    files,
    ports,
    observation,
    transcript,
    network,
    snapshot,
):
    _group.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_group, name="sandbox")
