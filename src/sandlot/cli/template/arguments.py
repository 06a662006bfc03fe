"""Arguments that several of the template commands share."""

from typing import Annotated

import typer

from sandlot.cli import completion


def filled(value: str) -> str:
    """An unset variable must not pass for an option that was left out."""
    if not value.strip():
        raise typer.BadParameter("it is empty")
    return value


Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The template.", autocompletion=completion.templates)
]
Names = Annotated[
    list[str],
    typer.Argument(metavar="NAME...", help="The templates.", autocompletion=completion.templates),
]
Version = Annotated[
    str,
    typer.Argument(
        metavar="NAME[:TAG]",
        help="The template. A build's id works as a tag.",
        autocompletion=completion.templates,
    ),
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="TAG", help="Give the build this tag.")
]
