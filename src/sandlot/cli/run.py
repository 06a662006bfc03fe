"""`sandlot run` and `sandlot shell`."""

from pathlib import Path
from typing import Annotated

import typer

from sandlot.cli import jobs, options

app = typer.Typer()

Copy = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", exists=True, file_okay=False, help="Copy this folder in, and start there."
    ),
]


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: options.Command,
    template: options.Template = None,
    copy: Copy = None,
    ignore: options.Ignore = None,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    isolation: options.Isolation = None,
    volume: options.Volumes = None,
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    transcript: options.Transcript = None,
    timeout: options.Timeout = None,
    tty: options.Tty = None,
    no_stdin: options.NoStdin = False,
) -> int:
    """Run a command in a new sandbox, then remove the sandbox."""
    return jobs.in_throwaway(
        command,
        template,
        copy,
        ignore,
        cpus,
        memory,
        volume,
        transcript,
        isolation,
        env=env,
        env_file=env_file,
        user=user,
        cwd=cwd,
        no_internet=no_internet,
        allow=allow,
        deny=deny,
        header=header,
        egress_proxy=egress_proxy,
        timeout=timeout,
        tty=tty,
        no_stdin=no_stdin,
    )


@app.command()
def shell(
    template: options.Template = None,
    copy: Copy = None,
    ignore: options.Ignore = None,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    isolation: options.Isolation = None,
    volume: options.Volumes = None,
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    transcript: options.Transcript = None,
    timeout: options.Timeout = None,
    tty: options.Tty = None,
) -> int:
    """Open a shell in a new sandbox, which is removed when the shell ends."""
    return jobs.in_throwaway(
        None,
        template,
        copy,
        ignore,
        cpus,
        memory,
        volume,
        transcript,
        isolation,
        env=env,
        env_file=env_file,
        user=user,
        cwd=cwd,
        no_internet=no_internet,
        allow=allow,
        deny=deny,
        header=header,
        egress_proxy=egress_proxy,
        timeout=timeout,
        tty=tty,
    )
