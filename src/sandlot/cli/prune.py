"""`sandlot prune`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import urlencode

import typer

from sandlot import (
    ApiParams,
    Sandbox,
    SandboxInfo,
    SandboxQuery,
    SandboxState,
    SnapshotInfo,
    Template,
)
from sandlot.cli import display, every_team, options, stdio
from sandlot.cli.errors import Failure, UsageFailure
from sandlot.exceptions import NotFoundException

app = typer.Typer()

_MAX_AGE = 36500 * 86400


@app.command()
def prune(
    paused: Annotated[
        bool, typer.Option("--paused", help="Also delete sandboxes that were paused that long ago.")
    ] = False,
    snapshots: Annotated[
        bool, typer.Option("--snapshots", help="Also delete snapshots of that age, named or not.")
    ] = False,
    history: Annotated[
        bool, typer.Option("--history", help="Also erase every team's history of that age.")
    ] = False,
    older_than: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds, metavar="TIME", help="The age, which those need: 12h, 30d."
        ),
    ] = None,
    all_teams: Annotated[
        bool, typer.Option("--all-teams", help="For every team. Needs an administrator's key.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Free the server's disk: its build cache, and what the flags name."""
    if (paused or snapshots or history) != (older_than is not None):
        raise UsageFailure(
            "--older-than goes with --paused, --snapshots or --history, and each needs it",
            "For instance: sandlot prune --paused --older-than 30d",
        )
    before = datetime.now(UTC) - timedelta(seconds=min(older_than or 0, _MAX_AGE))
    if (all_teams or history) and not every_team.ask("GET", "/identity", {})["key"]["admin"]:
        raise Failure("--all-teams and --history need an administrator's key")
    teams = every_team.options({}) if all_teams else [ApiParams()]
    verb = "Would delete" if dry_run else "Deleted"
    for team in teams:
        for each in _old_sandboxes(team, before) if paused else ():
            if dry_run or _kill_if_unchanged(each, team):
                stdio.say(f"{verb} sandbox {each.sandbox_id}, paused {display.moment(each.end_at)}")
        for saved in [*Sandbox.list_snapshots(**team)] if snapshots else ():
            is_old = saved.created_at is not None and saved.created_at < before
            if is_old and (dry_run or _delete_if_unchanged(saved, team)):
                size = display.size(saved.size_bytes or 0)
                stdio.say(f"{verb} snapshot {saved.snapshot_id}, {size}")
    if history:
        stdio.say(f"{verb} the history of {_prune_history(before, dry_run)} sandboxes")
    freed = sum(_cached(team) if dry_run else Template.clear_build_cache(**team) for team in teams)
    stdio.say(f"{verb} {display.size(freed)} of build cache")


def _old_sandboxes(team: ApiParams, before: datetime) -> list[SandboxInfo]:
    """A paused sandbox's end is when it was paused."""
    listed = Sandbox.list(SandboxQuery(state=[SandboxState.PAUSED]), **team)
    return [each for each in listed if each.end_at < before]


def _kill_if_unchanged(listed: SandboxInfo, team: ApiParams) -> bool:
    """It may have been resumed while others were being deleted."""
    try:
        now = Sandbox.get_info(listed.sandbox_id, **team)
    except NotFoundException:
        return False
    is_unchanged = (now.state, now.end_at) == (listed.state, listed.end_at)
    return is_unchanged and Sandbox.kill(listed.sandbox_id, **team)


def _delete_if_unchanged(listed: SnapshotInfo, team: ApiParams) -> bool:
    """Its name may have been given to a new snapshot, or a template, since it was listed."""
    now = Sandbox.list_snapshots(name=listed.snapshot_id, **team)
    return listed in now and Sandbox.delete_snapshot(listed, **team)


def _prune_history(before: datetime, dry_run: bool) -> int:
    query = urlencode({"endedBefore": before.isoformat()})
    if not dry_run:
        return int(every_team.ask("DELETE", f"/history?{query}", {})["sandboxes"])
    totals = (every_team.ask("GET", f"/history/totals?{query}", x) for x in every_team.options({}))
    return sum(each["sandboxes"] for team in totals for each in team)


def _cached(team: ApiParams) -> int:
    usage = Template.get_disk_usage(**team).usage
    return sum(each.size_bytes for each in usage if each.kind == "build cache")
