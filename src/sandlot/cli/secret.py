"""`sandlot secret`."""

from typing import Annotated

import typer

from sandlot import Secret, SecretException, SecretInfo, SecretNotFoundException
from sandlot.cli import display, hidden, options, removal, stdio
from sandlot.cli.errors import Failure, UsageFailure

_group = typer.Typer(help="Store values that sandboxes can send but never read.")
app = typer.Typer()
app.add_typer(_group, name="secret")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The secret.")]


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
    stored = _store(name, hidden.read("value", from_env, "--from-env"), labels, randomized)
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
    return removal.each("secret", names, Secret.destroy, SecretNotFoundException.hint)
