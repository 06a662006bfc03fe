"""`sandlot cluster`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from sandlot.cli import display, every_team, stdio
from sandlot.cli.errors import Failure, require_linux
from sandlot.cli.options import DataDir
from sandlot.cli.server import Config

app = typer.Typer()
cluster = typer.Typer(help="Look after a cluster's nodes, or move a server's data into one.")
app.add_typer(cluster, name="cluster")

Seconds = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to wait.")]


def _nodes() -> list[dict[str, Any]]:
    if not (found := every_team.ask("GET", "/nodes", {})):
        raise Failure("this server is not part of a cluster")
    return list(found)


def _state(node: dict[str, Any]) -> str:
    if not node["ready"]:
        return f"not ready; last heard from {node['silentSeconds']:.0f} s ago"
    return "draining" if node["draining"] else "ready"


@cluster.command()
def nodes() -> None:
    """List the nodes, and the sandboxes on each. Needs an administrator's key."""
    rows = [
        (x["name"], _state(x), str(x["running"]), str(x["sandboxes"] - x["running"]), x["version"])
        for x in _nodes()
    ]
    display.table(("NODE", "STATE", "RUNNING", "PAUSED", "VERSION"), rows)


def _wait_until_empty(names: set[str], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while left := [
        x for x in _nodes() if x["name"] in names and (x["sandboxes"] or not x["draining"])
    ]:
        if time.monotonic() > deadline:
            said = ", ".join(f"{x['name']} ({_state(x)}) has {x['sandboxes']}" for x in left)
            raise Failure(
                f"sandboxes are left after {timeout:g} s: {said}",
                "A node drains only while it is cordoned. Each sandbox's log says why it stays.",
            )
        time.sleep(0.5)


@cluster.command()
def wait(node: Annotated[str, typer.Argument(help="Its name.")], timeout: Seconds = 600) -> None:
    """Wait until a cordoned node has moved all of its sandboxes away."""
    if node not in (each["name"] for each in _nodes()):
        raise Failure(f"this cluster has no node {node!r}")
    _wait_until_empty({node}, timeout)
    stdio.say(f"{node} has no sandboxes")


@cluster.command()
def evacuate(timeout: Seconds = 600) -> None:
    """Pause every sandbox into the blob store. `helm uninstall` runs this.

    Nodes then take no more work until their pods restart.
    """
    deadline = time.monotonic() + timeout
    while away := [x["name"] for x in _nodes() if x["sandboxes"] and not x["ready"]]:
        if time.monotonic() > deadline:
            raise Failure(
                f"these nodes have sandboxes, and are not ready: {', '.join(away)}",
                "Bring them back, or delete them from Kubernetes to give their sandboxes up.",
            )
        time.sleep(0.5)
    names = {each["name"] for each in _nodes() if each["ready"]}
    for name in sorted(names):
        every_team.ask("POST", f"/nodes/{name}/evacuate", {})
    _wait_until_empty(names, max(0, round(deadline - time.monotonic())))
    stdio.say(f"Evacuated {', '.join(sorted(names))}")


@cluster.command(name="import")
def import_(
    database_url: Annotated[
        str | None, typer.Option(help="Of an empty database. Safer in SANDLOT_DATABASE_URL.")
    ] = None,
    blobs_url: Annotated[str | None, typer.Option(help="Like s3://bucket/prefix.")] = None,
    s3_endpoint: Annotated[str | None, typer.Option(help="Unless it is AWS's.")] = None,
    secret_file: Annotated[
        Path, typer.Option(help="Where to write the Kubernetes Secret with this server's keys.")
    ] = Path("sandlot-keys.json"),
    secret_name: Annotated[str, typer.Option(help="That Secret's name.")] = "sandlot-keys",
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Copy a stopped server's data into a new cluster. Its running sandboxes arrive hibernated."""
    require_linux()
    from sandlot._deploy import importing
    from sandlot.server import doctor, settings

    doctor.require_basics()
    cluster = {"database_url": database_url, "blobs_url": blobs_url, "s3_endpoint": s3_endpoint}
    loaded = settings.load(config, data_dir=data_dir, **cluster)
    counts = importing.run(loaded, secret_file, secret_name, stdio.say)
    kinds = ("teams", "templates", "sandboxes", "snapshots", "volumes", "secrets")
    stdio.say(f"Imported {', '.join(f'{kind}: {counts[kind]}' for kind in kinds)}")
    stdio.say(f"Next: kubectl apply -f {secret_file}, and install the chart with")
    stdio.say(f"  --set keys.secret={secret_name}")
