"""`sandlot sandbox url | forward`."""

import re
import time
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from sandlot import SandboxNotFoundException, SandlotException
from sandlot.cli import errors, lease, options, stdio

app = typer.Typer()

_POLL_SECONDS = 1
_PAIR = re.compile(r"([0-9]{1,5})(?::([0-9]{1,5}))?")


@app.command()
def url(
    sandbox_id: options.SandboxId,
    port: Annotated[int, typer.Argument(metavar="PORT", help="The port in the sandbox.")],
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="The page to open.")] = "/",
    expires_in: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds,
            metavar="TIME",
            help="How long a private sandbox's link lasts.",
            show_default="1h",
        ),
    ] = None,
) -> None:
    """Print a link that opens a sandbox's port in a browser."""
    lasting = {} if expires_in is None else {"expires_in": expires_in}
    stdio.say(lease.borrow(sandbox_id).get_url(port, path, **lasting))


def _ports(pair: str) -> tuple[int, int]:
    if not (match := _PAIR.fullmatch(pair)):
        raise typer.BadParameter(f"write it as 5432 or 5432:15432, not {pair!r}", param_hint="PORT")
    return int(match[1]), int(match[2] or match[1])


def _warn(error: SandlotException) -> None:
    stdio.warn(error.message)


@app.command()
def forward(
    sandbox_id: options.SandboxId,
    pairs: Annotated[
        list[str],
        typer.Argument(
            metavar="PORT[:LOCAL]...",
            help="A port in the sandbox, and the one here: by default the same, or 0 for any.",
        ),
    ],
) -> None:
    """Make a sandbox's TCP ports local ones, until Ctrl-C or the sandbox's end."""
    wanted = [*map(_ports, pairs)]
    sandbox = lease.borrow(sandbox_id)
    with ExitStack() as stack, suppress(SandboxNotFoundException):
        for port, local_port in wanted:
            local = stack.enter_context(sandbox.forward(port, local_port, on_error=_warn))
            stdio.say(f"{local.host}:{local.port} -> {port}")
        # The ports stay open through a pause, since a connection or a `resume` can end it.
        while sandbox.is_running() or sandbox.get_info():
            time.sleep(_POLL_SECONDS)
    raise errors.Failure(f"sandbox {sandbox_id} has ended")
