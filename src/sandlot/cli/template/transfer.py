"""`sandlot template export | import`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sandlot import Template, TransferProgress
from sandlot.cli import options, progress, stdio
from sandlot.cli.errors import UsageFailure
from sandlot.cli.template import arguments, following

app = typer.Typer()


@app.command()
def export(
    version: arguments.Version,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="What to write.", show_default="NAME.tar"),
    ] = None,
) -> None:
    """Write a template to one file, for another server to import, and print the file's name."""
    if file == Path("-"):
        raise UsageFailure("an export cannot go to stdout", "Name a file.")
    file = file or Path(re.sub(r"[^\w.-]", "-", version) + ".tar")
    with progress.shown("Exporting") as meter:

        def show(moved: TransferProgress) -> None:
            meter.done = moved.bytes

        Template.export_to(version, file, on_progress=show)
    stdio.say(str(file))


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `export` wrote.")],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            "-n",
            parser=arguments.filled,
            metavar="NAME[:TAG]",
            help="What to call it.",
            show_default="the name that it had",
        ),
    ] = None,
    tags: arguments.Tags = None,
    isolation: options.Isolation = None,
    as_json: options.Json = False,
) -> None:
    """Add an exported template, and print what --template takes to start it."""
    with following.progress() as show:
        made = Template.import_from(file, name, tags=tags, isolation=isolation, on_build_logs=show)
    following.report(made, as_json)
