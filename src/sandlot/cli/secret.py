"""`sandlot secret`."""

import getpass
import os
import sys
from typing import Annotated

import typer

from sandlot import Secret, SecretException, SecretInfo, SecretNotFoundException
from sandlot.cli import display, options, stdio
from sandlot.cli.errors import Failure, UsageFailure

_group = typer.Typer(help="Store values that sandboxes can send but never read.")
app = typer.Typer()
app.add_typer(_group, name="secret")

_MAX_STDIN_BYTES = 1 << 18  # the server's limit is lower

Name = Annotated[str, typer.Argument(metavar="NAME", help="The secret.")]


def _from_stdin() -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass("Value: ")
        except EOFError:
            return ""
    content = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    if len(content) > _MAX_STDIN_BYTES:
        raise Failure("stdin is too long to be a secret's value")
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    # With its line break, it could not go in a header.
    return content.decode("utf-16" if is_utf16 else "utf-8-sig").rstrip("\r\n")


def _value(variable: str | None) -> str:
    if variable is not None:
        if not os.environ.get(variable):  # not quoted, since `--from-env $KEY` is an easy slip
            raise Failure(
                "the variable that --from-env names is unset or empty", "Leave out the $."
            )
        return os.environ[variable]
    try:
        value = _from_stdin()
    except UnicodeDecodeError:
        raise Failure("the value is not UTF-8 text") from None
    if not value:
        raise Failure("no value was given", "Type it at the prompt, pipe it in, or use --from-env.")
    return value


def _store(name: str, value: str, labels: dict[str, str] | None, randomized: bool) -> SecretInfo:
    try:
        return Secret.create(name, value, labels, randomized_placeholder=randomized)
    except SecretException as error:
        if error.code != "already_exists":
            raise
    existing = Secret.get_info(name)
    if randomized and not existing.randomized_placeholder:
        raise Failure(
            f"{existing.name} exists, and its placeholder cannot become a randomized one",
            f"Run `sandlot secret rm {existing.name}` first.",
        )
    updated = Secret.update(existing.secret_id, value, labels)
    updated.placeholder = existing.placeholder
    return updated


# An extra argument or an unknown option would be refused with an error that repeats it.
@_group.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_(
    context: typer.Context,
    name: Name,
    from_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="Take the value from this variable.")
    ] = None,
    randomized: Annotated[
        bool, typer.Option("--randomized", help="Give it a placeholder that cannot be guessed.")
    ] = False,
    metadata: Annotated[
        list[str] | None,
        typer.Option("--metadata", "-m", metavar="KEY=VALUE", help="A label, which is not secret."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Create or update a secret, and print its placeholder. The value is asked for or piped in."""
    if context.args or "=" in name or name.startswith("-"):
        raise UsageFailure(
            "`set` takes one name. The value cannot be an argument, where other users would see it",
            "Type it at the prompt, or pipe it in. See `sandlot secret set --help`.",
        )
    labels = options.labels(metadata) or None
    stored = _store(name, _value(from_env), labels, randomized)
    if as_json:
        display.as_json(stored)
    else:
        stdio.say(Secret.fill(stored))


@_group.command("list")
def list_(as_json: options.Json = False) -> None:
    """List the secrets, by name."""
    found = [*Secret.list()]
    if as_json:
        display.as_json(found)
        return
    rows = (
        (each.name, each.version, display.moment(each.updated_at), each.placeholder)
        for each in found
    )
    display.table(("NAME", "VERSION", "UPDATED", "PLACEHOLDER"), rows)


@_group.command()
def info(name: Name, as_json: options.Json = False) -> None:
    """Show a secret's version, placeholder, times and metadata."""
    found = Secret.get_info(name)
    if as_json:
        display.as_json(found)
        return
    rows = [
        ("Name", found.name),
        ("ID", found.secret_id),
        ("Version", found.version),
        ("Placeholder", found.placeholder),
        ("Created", display.moment(found.created_at)),
        ("Updated", display.moment(found.updated_at)),
        *(("Metadata", f"{key}={value}") for key, value in found.metadata.items()),
    ]
    display.table(None, rows)


@_group.command()
def rm(names: Annotated[list[str], typer.Argument(metavar="NAME", help="The secrets.")]) -> int:
    """Delete secrets, so that requests that use them are refused. Prints the name of each."""
    missed = False
    for name in dict.fromkeys(names):
        if Secret.destroy(name):
            stdio.say(name)
        else:
            missed = True
            stdio.warn(f"there is no secret {name}", SecretNotFoundException.hint)
    return 1 if missed else 0
