"""Options that several commands share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from sandlot._local import DEFAULT_DATA_DIR
from sandlot._shared import quantities
from sandlot._shared.isolation import Isolation as IsolationName
from sandlot._shared.isolation import parse_isolation
from sandlot.cli import completion

T = TypeVar("T")


def _parser(parse: Callable[[str], T]) -> Callable[[str], T]:
    def explaining(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return explaining


seconds = _parser(quantities.seconds)
mebibytes = _parser(quantities.mebibytes)


def isolation(meaning: str) -> Any:
    return typer.Option(parser=_parser(parse_isolation), metavar="container|microvm", help=meaning)


def labels(pairs: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for pair in pairs or ():
        key, equals, found[key] = pair.partition("=")
        if not (key and equals):
            raise typer.BadParameter(
                f"write it as KEY=VALUE, not {pair!r}", param_hint="--metadata"
            )
    return found


def event_types(given: Iterable[str] | None) -> list[str]:
    return [each for value in given or () for each in value.split(",")]


SandboxId = Annotated[
    str, typer.Argument(metavar="ID", help="The sandbox.", autocompletion=completion.sandbox_ids)
]
SandboxIds = Annotated[
    list[str],
    typer.Argument(metavar="ID...", help="The sandboxes.", autocompletion=completion.sandbox_ids),
]
Command = Annotated[
    list[str],
    typer.Argument(metavar="COMMAND", help="A program and its arguments. No shell reads them."),
]
Template = Annotated[
    str | None,
    typer.Option(
        "--template",
        "-t",
        help="What to start from.",
        show_default="base",
        autocompletion=completion.templates,
    ),
]
Cpus = Annotated[int | None, typer.Option(metavar="N", help="How many CPUs.")]
Memory = Annotated[
    int | None,
    typer.Option(parser=mebibytes, metavar="SIZE", help="How much memory: 512M, 2G."),
]
Isolation = Annotated[IsolationName | None, isolation("With microvm, it has a kernel of its own.")]
Env = Annotated[
    list[str] | None,
    typer.Option(
        "--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass one on from here."
    ),
]
EnvFile = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", readable=False, help="Set the variables in a .env file."),
]
User = Annotated[
    str | None,
    typer.Option("--user", "-u", help="Whom to act as.", show_default="the template's user"),
]
Cwd = Annotated[
    str | None,
    typer.Option(
        "--cwd", "-w", metavar="PATH", help="The working directory.", show_default="the home folder"
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        parser=seconds,
        metavar="TIME",
        help="Kill the command after this long: 90s, 5m, 2h.",
        show_default="no limit",
    ),
]
Tty = Annotated[
    bool | None,
    typer.Option(
        "--tty/--no-tty",
        help="Give the command a terminal.",
        show_default="if stdin and stdout are terminals",
    ),
]
NoStdin = Annotated[
    bool, typer.Option("--no-stdin", "-n", help="Leave stdin unread, as in a `while read` loop.")
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Leave this out of a folder, as in .gitignore."),
]
NoInternet = Annotated[
    bool | None, typer.Option("--no-internet", help="Let it reach nothing but what --allow names.")
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST_OR_CIDR",
        help="Let it reach this, and deny the rest: github.com, *.github.com.",
    ),
]
Deny = Annotated[
    list[str] | None, typer.Option(metavar="CIDR", help="Keep it from this address or range.")
]
Header = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'HOST=Name: value'",
        help="Set this header on its HTTPS requests to HOST, and fill in secrets' placeholders. "
        "HOST alone only fills them in.",
    ),
]
EgressProxy = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Send its traffic through socks5://USER:PASSWORD@HOST:PORT."),
]
Volumes = Annotated[
    list[str] | None,
    typer.Option(
        "--volume",
        "-v",
        metavar="NAME:/PATH[:ro]",
        help="Mount a volume there, read-only with :ro.",
        autocompletion=completion.volume_places,
    ),
]
Retention = Annotated[
    float | None,
    typer.Option(
        parser=seconds,
        metavar="TIME",
        help="Delete the sandbox once it has been paused this long: 12h, 30d.",
        show_default="never",
    ),
]
FilesOnly = Annotated[
    bool, typer.Option("--files-only", help="Keep its files, but not its memory or processes.")
]
Transcript = Annotated[
    bool | None, typer.Option("--transcript", help="Keep a list of its commands, cells and egress.")
]
WithTemplate = Annotated[
    str | None, typer.Option("--template", "-t", help="Only those made from this template.")
]
WithMetadata = Annotated[
    list[str] | None,
    typer.Option("--metadata", "-m", metavar="KEY=VALUE", help="Only those with this label."),
]
EventTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--type", metavar="TYPE", help="Only this type or family: sandbox.ended, sandbox."
    ),
]
AllTeams = Annotated[
    bool, typer.Option("--all-teams", help="Every team's, with an administrator's key.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the ids.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        help="Where templates and sandboxes are kept.",
        show_default=str(DEFAULT_DATA_DIR),
        readable=False,
    ),
]
