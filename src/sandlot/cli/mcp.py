"""`sandlot mcp`."""

import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sandlot._shared.http import is_loopback
from sandlot.cli import completion, mounts, options, policy, signals, stdio, variables
from sandlot.cli.errors import Failure, UsageFailure
from sandlot.cli.template.arguments import filled
from sandlot.code_interpreter import Sandbox

if TYPE_CHECKING:
    from sandlot._mcp.web import Listener
    from sandlot._mcp.workspace import Source

app = typer.Typer()

_TOKEN_VARIABLE = "SANDLOT_MCP_TOKEN"
_MIN_TOKEN_LENGTH = 16
_DEFAULT_PORT = 8701


def _refuse(reason: str, **given: object) -> None:
    if extra := [name for name, value in given.items() if value is not None]:
        raise UsageFailure(f"--{extra[0].replace('_', '-')} cannot be used {reason}")


def _listen(host: str, port: int, names: list[str]) -> "Listener":
    from sandlot._mcp.web import PATH, Listener

    given = os.environ.get(_TOKEN_VARIABLE)
    token = os.urandom(24).hex() if given is None else given
    if len(token) < _MIN_TOKEN_LENGTH or not all("!" <= each <= "~" for each in token):
        raise Failure(
            f"{_TOKEN_VARIABLE} must be {_MIN_TOKEN_LENGTH} or more visible ASCII characters",
            "Make one with `openssl rand -hex 24`, or unset it to have one printed.",
        )
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listening = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"cannot listen on {shown}:{port}: {str(error.strerror).partition(' (')[0]}"
        raise Failure(message, "Choose another --host or --port.") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio would not, for this
    if not is_loopback(host):
        stdio.warn("other machines will send the token in the clear", "Put a TLS proxy in front.")
    if given is None:
        stdio.tell(f"Authorization: Bearer {token}")
    stdio.tell(f"Serving MCP at http://{shown}:{listening.getsockname()[1]}{PATH}")
    return Listener(listening, token, frozenset(map(str.lower, ["localhost", host, *names])))


def _serve(source: "Source", listener: "Listener | None") -> None:
    import asyncio
    import logging

    from sandlot._mcp.main import serve

    logging.basicConfig(format="sandlot: %(message)s")
    # The process ends without closing this loop, which would wait for the transport.
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    stop = asyncio.Event()
    with signals.handled(signals.ENDING, lambda _: loop.call_soon_threadsafe(stop.set)):
        loop.run_until_complete(serve(source, listener, stop))


@app.command()
def mcp(
    template: Annotated[
        str | None,
        typer.Option(
            "--template",
            "-t",
            help="What to start from.",
            show_default=Sandbox.default_template,
            autocompletion=completion.templates,
        ),
    ] = None,
    sandbox: Annotated[
        str | None,
        typer.Option(
            parser=filled,
            metavar="ID",
            help="Give every client this sandbox, and leave it running at the end.",
            autocompletion=completion.sandbox_ids,
        ),
    ] = None,
    copy: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Copy this folder into the home folder.",
        ),
    ] = None,
    ignore: options.Ignore = None,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    isolation: options.Isolation = None,
    volume: options.Volumes = None,
    transcript: options.Transcript = None,
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    http: Annotated[
        bool,
        typer.Option(
            "--http",
            help=f"Serve streamable HTTP in place of stdio. The bearer token is {_TOKEN_VARIABLE}, "
            "or else is printed.",
        ),
    ] = False,
    host: Annotated[
        str | None,
        typer.Option(
            parser=filled, metavar="ADDRESS", help="Where --http listens.", show_default="127.0.0.1"
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="0 takes a free one.",
            show_default=str(_DEFAULT_PORT),
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Answer HTTP requests that are made to this name."),
    ] = None,
) -> None:
    """Give a model a sandbox, as an MCP server."""
    network: policy.Flags = {
        "no_internet": no_internet,
        "allow": allow,
        "deny": deny,
        "header": header,
        "egress_proxy": egress_proxy,
    }
    if not http:
        _refuse("without --http", host=host, port=port, allow_host=allow_host)
    if copy is None:
        _refuse("without --copy", ignore=ignore)
    if sandbox:
        reason = "with --sandbox, which exists already"
        _refuse(reason, template=template, copy=copy, env=env, env_file=env_file, **network)
        _refuse(reason, cpus=cpus, memory=memory, volume=volume, transcript=transcript)
        _refuse(reason, isolation=isolation)
    creation = {
        "envs": variables.gather(env, env_file),
        "allow_internet_access": not no_internet,
        "network": policy.for_create(network),
        "volume_mounts": mounts.parse(volume),
        "cpu_count": cpus,
        "memory_mb": memory,
        "isolation": isolation,
        "transcript": bool(transcript),
    }
    if not (find_spec("mcp") and find_spec("mcp_types")):  # the second came with version 2
        raise Failure(
            "`sandlot mcp` needs version 2 of the MCP SDK, which is not installed",
            "Install Sandlot with its `mcp` extra. In the checkout: pip install '.[mcp]'",
        )
    from sandlot._mcp.workspace import Source

    if sandbox:
        Sandbox.get_info(sandbox)  # so that a wrong id is the user's error, and not the model's
    template = template or Sandbox.default_template
    source = Source(template, sandbox, creation, copy, "\n".join(ignore or ()))
    port = _DEFAULT_PORT if port is None else port
    _serve(source, _listen(host or "127.0.0.1", port, allow_host or []) if http else None)
