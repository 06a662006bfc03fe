"""`sandlot install` and `sandlot uninstall`."""

from pathlib import Path
from typing import Annotated

import typer

from sandlot import __version__, _local, _systemd
from sandlot.cli import options, progress, signals, stdio
from sandlot.cli.backup import require_root

app = typer.Typer()


@app.command()
def install(
    data_dir: options.DataDir = None,
    allow_writable: Annotated[
        bool,
        typer.Option(
            "--allow-writable", help="Even if a user other than root can change its code or data."
        ),
    ] = False,
) -> None:
    """Run the server as a systemd service. After an upgrade, run this again."""
    require_root("install the service")
    _systemd.require()
    from sandlot._deploy import service
    from sandlot.cli.daemon import stop_server

    folder = service.choose_folder(data_dir)
    unit = service.unit_for(folder, allow_writable)
    if unused := service.unused_variables(folder):
        stdio.warn(
            f"warning: the service is not given {', '.join(unused)}",
            f"Put its settings in {_local.DEFAULT_CONFIG}, and restart it.",
        )
    service.register(folder, unit)
    stop_server(folder)
    _systemd.start()
    url = _local.local_endpoint(folder).url
    stdio.say(f"Sandlot {__version__} is serving at {url}, and will start with the machine.")
    stdio.say(f"Its data is in {folder}, and its settings go in {_local.DEFAULT_CONFIG}.")
    stdio.say(f"The SDKs and CLI of {_owner_of(folder / _local.KEY_FILE)} find it by themselves.")


def _owner_of(path: Path) -> str:
    try:
        return path.owner()
    except KeyError:
        return f"user {path.stat().st_uid}"


@app.command()
def uninstall(
    data_dir: options.DataDir = None,
    delete_data: Annotated[
        bool,
        typer.Option(
            "--delete-data", help="Also delete every template, sandbox, volume, secret and key."
        ),
    ] = False,
) -> None:
    """Remove the service and shut every sandbox down. Their files are kept."""
    require_root("uninstall Sandlot")
    from sandlot._deploy import machines, service
    from sandlot.cli.daemon import stop_server
    from sandlot.server import settings
    from sandlot.server.folder import DataFolder

    root = service.folder_to_uninstall(data_dir)
    folder, is_installed = DataFolder(root), _systemd.installed_for() == root
    if not (is_installed or folder.database.exists()):
        stdio.say(f"There is no service or data for {root}.")
        return
    chosen = settings.load(None, data_dir=root)
    stop_server(root)
    if (root / _local.LOCK_FILE).exists() or folder.database.exists():
        # Cut off, this could leave a sandbox that the next server takes for dead.
        with folder.lock(), signals.handled(signals.ENDING, lambda _: None):
            with progress.shown("Shutting the sandboxes down"):
                stopped = machines.shut_down(chosen)
            if delete_data:
                service.delete_data(folder)
        if delete_data:
            stdio.say(f"The data in {root} is deleted.")
        else:
            stdio.say(f"Sandboxes shut down: {stopped}. Their files and all data are in {root}.")
    if is_installed:
        service.unregister()
        stdio.say("The service is removed.")
