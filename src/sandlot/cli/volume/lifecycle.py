"""`sandlot volume create | list | info | delete`."""

from dataclasses import asdict
from typing import Annotated

import typer

from sandlot import Volume, VolumeAndToken, VolumeException, VolumeNotFoundException
from sandlot.cli import completion, display, errors, options, stdio

app = typer.Typer()


def _size(mebibytes: int | None) -> str:
    return display.size((mebibytes or 0) << 20)


def _print_json(info: VolumeAndToken) -> None:
    """Without the token, since output ends up in logs."""
    display.as_json({k: v for k, v in asdict(info).items() if k not in ("token", "domain")})


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Letters, digits, _ and -.")],
    size: Annotated[
        int | None,
        typer.Option(
            "--size",
            parser=options.mebibytes,
            metavar="SIZE",
            help="The most that it can hold: 512M, 20G.",
            show_default="the server's",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Make an empty volume, and print its name."""
    volume = Volume.create(name, size_mb=size)
    if as_json:
        _print_json(Volume.get_info(volume.volume_id))
    else:
        stdio.say(volume.name)


@app.command("list")
def list_(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the names.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the volumes, by name."""
    found = Volume.list()
    if as_json:
        display.as_json([each.name for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.name)
    else:
        rows = (
            (each.name, _size(each.size_mb), each.created_at and display.moment(each.created_at))
            for each in found
        )
        display.table(("NAME", "SIZE", "CREATED"), rows)


@app.command()
def info(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The volume.", autocompletion=completion.volumes)
    ],
    as_json: options.Json = False,
) -> None:
    """Show how full a volume is, and which sandboxes mount it."""
    found = Volume.get_info(name)
    if as_json:
        _print_json(found)
        return
    rows = [
        ("Name", found.name),
        ("ID", found.volume_id),
        ("Used", f"{_size(found.used_mb)} of {_size(found.size_mb)}"),
        ("Created", found.created_at and display.moment(found.created_at)),
        *(("Sandbox", each) for each in found.sandbox_ids),
    ]
    display.table(None, rows)


@app.command()
def delete(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="The volumes.", autocompletion=completion.volumes),
    ],
) -> int:
    """Delete volumes that no sandbox mounts, with their content. Prints the name of each."""
    status = 0
    for name in dict.fromkeys(names):
        try:
            if not Volume.destroy(name):
                raise VolumeNotFoundException(f"there is no volume {name}")
        except (VolumeException, VolumeNotFoundException) as error:
            status = errors.report(error)
        else:
            stdio.say(name)
    return status
