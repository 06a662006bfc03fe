"""The `sandlot` command."""

import sys
from typing import Annotated

import typer

from sandlot import __version__
from sandlot._local import SetupError
from sandlot.cli import env, server

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(server.serve)
app.command()(env.env)
app.command()(server.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sandlot {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Isolated Linux sandboxes for AI agents, on hardware you own."""


def main() -> None:
    try:
        app(prog_name="sandlot")
    except SetupError as error:
        sys.exit(f"sandlot: {error}\n{error.hint}".rstrip())
