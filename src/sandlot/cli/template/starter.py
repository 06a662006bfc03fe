"""`sandlot template init`."""

from pathlib import Path
from typing import Annotated

import typer

from sandlot._shared.template.manifest import NAME
from sandlot.cli import stdio
from sandlot.cli.errors import Failure, UsageFailure
from sandlot.cli.template import sources
from sandlot.cli.template.arguments import filled

app = typer.Typer()

_TEXT = """\
# Build it with `sandlot template build`. Every key can be left out.
name: "{name}"

base:  # one of image, template, dockerfile and archive
  {base}

# variables:
#   GREETING: hello

# packages:
#   apt: [sqlite3]
#   pip: [pandas>=2]
#   npm: [typescript]

# workdir: /home/user/app

# files:  # less what .dockerignore names
#   - .

# commands:
#   - python3 -m compileall -q .

# start: python3 -m http.server 8000  # already running in each new sandbox
# ready:
#   port: 8000

# resources:
#   cpus: 2
#   memory: 1G
"""


@app.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[FOLDER]", help="Where. It is made if need be.")
    ] = Path(),
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            "-n",
            parser=filled,
            metavar="NAME",
            help="The template's name.",
            show_default="the folder's",
        ),
    ] = None,
) -> None:
    """Write a sandlot.yaml to start from, and print its path."""
    if not NAME.fullmatch(name := name or sources.name_for(folder)):
        raise UsageFailure(
            f"{name!r} cannot be a name", "Pass a --name of letters, digits, _ and -."
        )
    if existing := sources.first_in(folder, sources.MANIFESTS):
        raise Failure(f"{existing} already exists", "Build it with `sandlot template build`.")
    dockerfile = sources.first_in(folder, sources.DOCKERFILES)
    base = f"dockerfile: {dockerfile.name}" if dockerfile else "template: base"
    folder.mkdir(parents=True, exist_ok=True)
    with (path := folder / sources.MANIFESTS[0]).open("x", encoding="utf-8") as file:
        file.write(_TEXT.format(name=name, base=base))
    stdio.say(str(path))
