"""Which commands there are. Only the one that is asked for is imported."""

from importlib import import_module
from typing import Annotated, Any

import typer

from sandlot import __version__
from sandlot.cli.errors import UsageFailure

# Each module's `app` holds the commands that are named for it.
_MODULES = {
    "run": "run",
    "shell": "run",
    "sandbox": "sandbox",
    "template": "template",
    "snapshot": "snapshot",
    "volume": "volume",
    "secret": "secret",
    "events": "events",
    "history": "history",
    "webhook": "webhook",
    "team": "team",
    "key": "key",
    "mcp": "mcp",
    "dashboard": "dashboard",
    "df": "disk",
    "prune": "disk",
    "auth": "auth",
    "env": "env",
    "start": "daemon",
    "stop": "daemon",
    "serve": "server",
    "doctor": "server",
    "install": "server",
    "uninstall": "server",
    "backup": "server",
    "restore": "server",
    "cluster": "cluster",
}
_GROUPS = (
    "",
    "sandbox",
    "sandbox snapshot",
    "template",
    "snapshot",
    "volume",
    "secret",
    "auth",
    "team",
    "key",
    "webhook",
    "cluster",
)

# Typer does not export its UsageError, whose module depends on the version.
_UsageError: Any = typer.BadParameter.__base__


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sandlot {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Isolated Linux sandboxes for AI agents, on hardware you own."""


def build(arguments: list[str]) -> typer.Typer:
    wanted = _MODULES.get(arguments[0]) if arguments else None
    app = typer.Typer(callback=_options, add_completion=not wanted, pretty_exceptions_enable=False)
    for module in [wanted] if wanted else dict.fromkeys(_MODULES.values()):
        app.add_typer(import_module(f"sandlot.cli.{module}").app)
    return app


def invoke(app: typer.Typer, arguments: list[str]) -> int:
    """Returns the exit status."""
    if arguments in map(str.split, _GROUPS):
        arguments = [*arguments, "--help"]
    try:
        status: int | None = app(arguments, prog_name="sandlot", standalone_mode=False)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "sandlot"
        raise UsageFailure(error.format_message(), f"See `{command} --help`.") from None
    return status or 0
