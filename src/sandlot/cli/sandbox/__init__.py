"""`sandlot sandbox`."""

import typer

from sandlot.cli.sandbox import commands, files, lifecycle, observation

_group = typer.Typer(help="Create, use and remove sandboxes that outlast one command.")
for _module in (lifecycle, commands, files, observation):
    _group.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_group, name="sandbox")
