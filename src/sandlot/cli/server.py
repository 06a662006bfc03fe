"""The commands that need the server's code, which is imported late: it only installs on Linux."""

from pathlib import Path
from typing import Annotated

import typer

from sandlot._local import DEFAULT_CONFIG
from sandlot.cli import backup, service
from sandlot.cli.errors import require_linux
from sandlot.cli.options import DataDir

app = typer.Typer()
app.add_typer(service.app)
app.add_typer(backup.app)

Config = Annotated[
    Path | None, typer.Option(help="A TOML file of settings.", show_default=str(DEFAULT_CONFIG))
]


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The port; 0 picks a free one.", show_default="8700")
    ] = None,
    grpc_port: Annotated[
        int | None,
        typer.Option(help="A second port, for gRPC; 0 picks a free one.", show_default="off"),
    ] = None,
    domain: Annotated[
        str | None,
        typer.Option(help="Ports are served as PORT-ID.DOMAIN.", show_default="localhost"),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(help="The server's address as others see it, for links.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="A PEM chain. With it, only TLS is served on --host.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key, if in another file.")] = None,
    tls_port: Annotated[
        int | None, typer.Option(help="The port for TLS.", show_default="8743")
    ] = None,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Run the server in the foreground. Sandboxes keep running when it stops."""
    require_linux()
    from sandlot.server import main, settings

    main.serve(
        settings.load(
            config,
            host=host,
            port=port,
            grpc_port=grpc_port,
            domain=domain,
            public_url=public_url,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_port=tls_port,
            data_dir=data_dir,
        )
    )


@app.command()
def doctor(data_dir: DataDir = None, config: Config = None) -> None:
    """Try each host feature that the server needs, and print the fix for what is missing."""
    require_linux()
    from rich.console import Console
    from rich.text import Text

    from sandlot.server import doctor, settings

    console = Console(soft_wrap=True)
    colours = {"ok": "green", "warn": "yellow", "fail": "red"}
    healthy = True
    for finding in doctor.examine(settings.load(config, data_dir=data_dir)):
        verdict = (f"{finding.verdict:<5}", colours[finding.verdict])
        console.print(Text.assemble(verdict, f"{finding.subject}: {finding.detail}"))
        if finding.fix:
            console.print(Text(f"     {finding.fix}"))
        healthy &= finding.verdict != "fail"
    if not healthy:
        raise typer.Exit(1)
