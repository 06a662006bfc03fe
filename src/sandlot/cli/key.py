"""`sandlot key`."""

from typing import Annotated

import typer

from sandlot import ApiKey, ApiKeyInfo
from sandlot.cli import display, options, removal, stdio
from sandlot.cli.errors import UsageFailure

_group = typer.Typer(help="Create and revoke teams' API keys.")
app = typer.Typer()
app.add_typer(_group, name="key")

OfTeam = Annotated[
    str | None, typer.Option("--team", metavar="NAME", help="Whose.", show_default="your own")
]


def _checked(team: str | None) -> str | None:
    if team == "":  # from an unset variable, it would give a key to the administrator's own team
        raise typer.BadParameter("it is empty", param_hint="--team")
    return team


def _role(key: ApiKeyInfo) -> str:
    return "administrator" if key.admin else "member"


@_group.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What it is for.")] = "",
    team: OfTeam = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="Let it manage teams and keys, and act for any team.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Make a key, and print it. It is never shown again."""
    made = ApiKey.create(name, admin=admin, team=_checked(team))
    if as_json:
        display.as_json(made)
    else:
        stdio.remark(f"This is {made.key_id}, of team {made.team}. It is not shown again.")
        stdio.say(made.key)


@_group.command("list")
def list_(
    team: OfTeam = None,
    all_teams: options.AllTeams = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List a team's keys, oldest first."""
    if all_teams and team is not None:
        raise typer.BadParameter("give either --team or --all-teams")
    found = ApiKey.list(all_teams=all_teams, team=_checked(team))
    if as_json:
        display.as_json([each.key_id for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.key_id)
    else:
        rows = (
            (
                each.key_id,
                each.team,
                each.name,
                f"****{each.ending}",
                _role(each),
                display.moment(each.last_used_at) if each.last_used_at else "never",
            )
            for each in found
        )
        display.table(("ID", "TEAM", "NAME", "KEY", "ROLE", "LAST USED"), rows)


@_group.command()
def info(as_json: options.Json = False) -> None:
    """Show the key that is in use, and the team that it acts for."""
    identity = ApiKey.get_identity()
    if as_json:
        display.as_json(identity)
        return
    key = identity.key
    rows = [
        ("ID", key.key_id),
        ("Name", key.name),
        ("Key", f"****{key.ending}"),
        ("Role", _role(key)),
        ("Team", key.team),
        *([("Acts for", identity.team.name)] if identity.team.name != key.team else []),
        ("Created", display.moment(key.created_at)),
    ]
    display.table(None, rows)


@_group.command()
def revoke(ids: Annotated[list[str], typer.Argument(metavar="ID", help="The keys' ids.")]) -> int:
    """Have keys refused from their next request. Prints the id of each."""
    hint = "`sandlot key list --all-teams` shows the ids."
    # What is not an id may be a key, which must go into no URL or message.
    if not all(each == "local" or each.startswith("key_") for each in ids):
        raise UsageFailure("`revoke` takes a key's id, which begins with key_", hint)
    return removal.each("key", ids, ApiKey.revoke, hint)
