"""`sandlot template`."""

import typer

from sandlot.cli.template import build, catalogue, following, starter, transfer

_group = typer.Typer(help="Build and manage what sandboxes start from.")
for _module in (starter, build, following, catalogue, transfer):
    _group.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_group, name="template")
