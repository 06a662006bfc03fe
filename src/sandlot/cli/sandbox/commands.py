"""`sandlot sandbox exec | connect`."""

from typing import Any

import typer
from typer.core import TyperCommand

from sandlot.cli import jobs, options

app = typer.Typer()


class _OptionsUntilTheCommand(TyperCommand):
    """The parser stops taking options at the id. This has it go on to the command's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def split(words: list[str]) -> tuple[list[str], list[str]]:
            values = self.make_parser(ctx).parse_args(words[:])[0]
            first, rest = values.get("sandbox_id"), values.get("command")
            count = isinstance(first, str) + (len(rest) if isinstance(rest, tuple | list) else 0)
            return words[: len(words) - count], words[len(words) - count :]

        before, positional = split(args)
        between, command = split(positional[1:])
        return super().parse_args(ctx, [*before, *between, *positional[:1], *command])


@app.command(
    "exec", cls=_OptionsUntilTheCommand, context_settings={"allow_interspersed_args": False}
)
def exec_(
    sandbox_id: options.SandboxId,
    command: options.Command,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    timeout: options.Timeout = None,
    tty: options.Tty = None,
    no_stdin: options.NoStdin = False,
) -> int:
    """Run a command in a sandbox."""
    return jobs.in_existing(
        command,
        sandbox_id,
        env=env,
        env_file=env_file,
        user=user,
        cwd=cwd,
        timeout=timeout,
        tty=tty,
        no_stdin=no_stdin,
    )


@app.command()
def connect(
    sandbox_id: options.SandboxId,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    user: options.User = None,
    cwd: options.Cwd = None,
    tty: options.Tty = None,
) -> int:
    """Open a shell in a sandbox, which goes on running afterwards."""
    return jobs.in_existing(
        None, sandbox_id, env=env, env_file=env_file, user=user, cwd=cwd, tty=tty
    )
