"""`sandlot volume ls | cp | rm`."""

import re
import stat
from pathlib import PurePath
from typing import Annotated

import typer

from sandlot import Volume, VolumeEntryStat, VolumeFileType, VolumePathNotFoundException
from sandlot.cli import completion, display, errors, options
from sandlot.cli.volume import copying

app = typer.Typer()

_IN_VOLUME = re.compile(r"([\w-]+):(.*)", re.ASCII | re.DOTALL)
_DEEPEST = 64
_LETTERS = {VolumeFileType.DIRECTORY: "d", VolumeFileType.FILE: "-", VolumeFileType.SYMLINK: "l"}


def _place(text: str) -> tuple[str | None, str]:
    if not text:
        raise typer.BadParameter("a path is empty")
    found = None if PurePath(text).drive else _IN_VOLUME.fullmatch(text)
    return (found[1], found[2] or "/") if found else (None, text)


def _row(entry: VolumeEntryStat) -> tuple[str, ...]:
    link = f" -> {entry.target}" if entry.target else ""
    return (
        _LETTERS.get(entry.type, "?") + stat.filemode(entry.mode)[1:],
        f"{entry.uid}:{entry.gid}",
        display.size(entry.size) if entry.type is VolumeFileType.FILE else "-",
        display.moment(entry.mtime),
        entry.path + link,
    )


@app.command()
def ls(
    place: Annotated[
        str,
        typer.Argument(
            metavar="NAME[:PATH]", help="By default its root.", autocompletion=completion.volumes
        ),
    ],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-R", help="Also the folders beneath.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List a volume's files."""
    name, _, path = place.partition(":")
    volume = Volume.connect(name)
    entries = [volume.get_info(path or "/")]
    if entries[0].type is VolumeFileType.DIRECTORY:
        entries = volume.list(path or "/", _DEEPEST if recursive else 1)
    if as_json:
        display.as_json(entries)
    else:
        display.table(("MODE", "OWNER", "SIZE", "MODIFIED", "PATH"), map(_row, entries))


@app.command()
def cp(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A path, NAME:PATH, or - for stdin.",
            autocompletion=completion.volume_places,
        ),
    ],
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="A path, NAME:PATH, or - for stdout.",
            autocompletion=completion.volume_places,
        ),
    ],
    ignore: options.Ignore = None,
) -> None:
    """Copy a file or a folder into or out of a volume."""
    (giver, from_path), (taker, to_path) = _place(source), _place(target)
    if giver and not taker:
        copying.download(Volume.connect(giver), from_path, to_path, ignore or ())
    elif taker and not giver:
        copying.upload(from_path, Volume.connect(taker), to_path, ignore or ())
    else:
        raise typer.BadParameter("one of SOURCE and TARGET must be NAME:PATH, and the other local")


@app.command()
def rm(
    places: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME:PATH...", help="What to remove.", autocompletion=completion.volume_places
        ),
    ],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Also folders, with all that is in them.")
    ] = False,
) -> int:
    """Remove files from a volume."""
    wanted = [place.partition(":")[::2] for place in places]
    if not all(path for _, path in wanted):
        hint = "To delete a whole volume: sandlot volume delete NAME"
        raise errors.UsageFailure("name what to remove as NAME:PATH", hint)
    status = 0
    for name, path in wanted:
        volume = Volume.connect(name)
        try:
            if not recursive and volume.get_info(path).type is VolumeFileType.DIRECTORY:
                raise errors.Failure(f"{path} is a folder", "Pass -r to remove all that is in it.")
            volume.remove(path)
        except (errors.Failure, VolumePathNotFoundException) as error:
            status = errors.report(error)
    return status
