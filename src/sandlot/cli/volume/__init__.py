"""`sandlot volume`."""

import typer

from sandlot.cli.volume import files, lifecycle

_group = typer.Typer(help="Keep files that outlive sandboxes. Mount one with --volume NAME:/PATH.")
for _module in (lifecycle, files):
    _group.add_typer(_module.app)

app = typer.Typer()
app.add_typer(_group, name="volume")
