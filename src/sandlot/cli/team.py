"""`sandlot team`."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, cast

import typer

from sandlot import ApiKey, Isolation, Team, TeamInfo, TeamLimits, TeamNotFoundException
from sandlot._shared import quantities
from sandlot.cli import display, options, removal, stdio

_group = typer.Typer(help="Keep users apart, and limit what each may use.")
app = typer.Typer()
app.add_typer(_group, name="team")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise ValueError(f"write it as a whole number, not {text!r}")
    return int(text)


def _size(mebibytes: int) -> str:
    return display.size(mebibytes << 20)


def _time(seconds: int) -> str:
    """Unrounded."""
    units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
    return next(f"{seconds // length}{unit}" for unit, length in units if seconds % length == 0)


class _Limit(NamedTuple):
    flag: str
    label: str
    parse: Callable[[str], float]
    show: Callable[[int], str]


_LIMITS = {
    "sandboxes": _Limit("--sandboxes", "Sandboxes", _count, str),
    "cpu_count": _Limit("--cpus", "CPUs", _count, str),
    "memory_mb": _Limit("--memory", "Memory", quantities.mebibytes, _size),
    "disk_mb": _Limit("--disk", "Disk", quantities.mebibytes, _size),
    "lifetime": _Limit("--lifetime", "Lifetime", quantities.seconds, _time),
    "requests_per_minute": _Limit("--rate", "Rate", _count, "{}/min".format),
}

Name = Annotated[str, typer.Argument(metavar="NAME", help="The team.")]
Sandboxes = Annotated[str | None, typer.Option(metavar="N", help="How many may run at once.")]
Cpus = Annotated[str | None, typer.Option(metavar="N", help="Of its running sandboxes together.")]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Of its running sandboxes together: 16G.")
]
Disk = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Of its sandboxes, volumes, snapshots and templates: 200G."),
]
Lifetime = Annotated[
    str | None, typer.Option(metavar="TIME", help="How long a sandbox may run unpaused: 2h.")
]
Rate = Annotated[str | None, typer.Option(metavar="N", help="Requests a minute, by all its keys.")]
Transcripts = Annotated[
    bool | None,
    typer.Option(
        "--transcripts/--no-transcripts", help="Have every new sandbox keep a transcript."
    ),
]
Required = Annotated[
    Isolation | None,
    options.isolation("With microvm, nothing of the team's starts in a container."),
]


def _limits(*texts: str | None) -> TeamLimits:
    """Given in the order of `_LIMITS`."""
    found = {}
    for (name, limit), text in zip(_LIMITS.items(), texts, strict=True):
        try:
            if text is not None:
                found[name] = None if text == "none" else math.ceil(limit.parse(text))
        except ValueError as error:
            raise typer.BadParameter(f"{error}; or as none", param_hint=limit.flag) from None
    return cast(TeamLimits, found)


def _standing(team: TeamInfo, name: str) -> str:
    show, most = _LIMITS[name].show, cast(Any, team.limits)[name]
    if (used := getattr(team.usage, name, None)) is None:
        return "no limit" if most is None else show(most)
    return show(used) if most is None else f"{show(used)} of {show(most)}"


def _describe(team: TeamInfo, as_json: bool) -> None:
    if as_json:
        display.as_json(team)
        return
    rows = [
        ("Name", team.name),
        ("Created", display.moment(team.created_at)),
        *((limit.label, _standing(team, name)) for name, limit in _LIMITS.items()),
        ("Isolation", "microvm" if team.isolation == "microvm" else "as asked for"),
        ("Transcripts", "of every sandbox" if team.transcripts else "where asked for"),
    ]
    display.table(None, rows)


@_group.command()
def create(
    name: Name,
    sandboxes: Sandboxes = None,
    cpus: Cpus = None,
    memory: Memory = None,
    disk: Disk = None,
    lifetime: Lifetime = None,
    rate: Rate = None,
    transcripts: Transcripts = None,
    isolation: Required = None,
    as_json: options.Json = False,
) -> None:
    """Make a team, and print its name. `sandlot key create --team NAME` then gives it a key."""
    limits = _limits(sandboxes, cpus, memory, disk, lifetime, rate)
    made = Team.create(name, limits=limits, transcripts=bool(transcripts), isolation=isolation)
    if as_json:
        display.as_json(made)
    else:
        stdio.say(made.name)


@_group.command("list")
def list_(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the names.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the teams that this key may see, with what each uses of its limits."""
    found = Team.list()
    if as_json:
        display.as_json([each.name for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.name)
    else:
        rows = (
            [
                display.marked(each.name, each.isolation),
                *(_standing(each, name) for name in _LIMITS),
            ]
            for each in found
        )
        display.table(["NAME", *(each.label.upper() for each in _LIMITS.values())], rows)


@_group.command()
def info(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The team.", show_default="yours")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show a team's limits, and what it uses of them."""
    _describe(ApiKey.get_identity().team if name is None else Team.get_info(name), as_json)


@_group.command()
def update(
    name: Name,
    sandboxes: Sandboxes = None,
    cpus: Cpus = None,
    memory: Memory = None,
    disk: Disk = None,
    lifetime: Lifetime = None,
    rate: Rate = None,
    transcripts: Transcripts = None,
    isolation: Required = None,
    as_json: options.Json = False,
) -> None:
    """Change the limits that are given; `none` lifts one. A lower limit ends nothing."""
    limits = _limits(sandboxes, cpus, memory, disk, lifetime, rate)
    if not limits and transcripts is None and isolation is None:
        raise typer.BadParameter(
            "give a limit to change, --isolation, --transcripts or --no-transcripts"
        )
    _describe(
        Team.update(name, limits=limits, transcripts=transcripts, isolation=isolation), as_json
    )


@_group.command()
def delete(names: Annotated[list[str], typer.Argument(metavar="NAME", help="The teams.")]) -> int:
    """Delete teams that own nothing, with their keys and history. Prints the name of each."""
    return removal.each("team", names, Team.destroy, TeamNotFoundException.hint)
