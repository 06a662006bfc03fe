"""`sandlot sandbox`."""

import typer

from sandlot.cli.sandbox import commands, files, lifecycle, network, observation, ports

_group = typer.Typer(help="Create, use and remove sandboxes that outlast one command.")
for _module in (lifecycle, commands, files, ports, observation, network):
    _group.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_group, name="sandbox")
