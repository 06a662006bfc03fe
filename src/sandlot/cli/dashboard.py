"""`sandlot dashboard`."""

import os
import sys
import webbrowser
from operator import itemgetter
from typing import Annotated

import typer

from sandlot._shared.call import Call
from sandlot._sync.connection import configure, control
from sandlot.cli import stdio

app = typer.Typer()


def _has_browser() -> bool:
    """With no display, Python would pick a text browser, in which the dashboard cannot run."""
    return sys.platform != "linux" or any(
        os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    )


@app.command()
def dashboard(
    browser: Annotated[bool, typer.Option(help="Open the link, as well as printing it.")] = True,
) -> None:
    """Open the web dashboard, signed in."""
    call = Call(configure({}, "dashboard", None), "dashboard")
    ticket = control(call, "POST", "/sandlot/v1/dashboard/tickets", itemgetter("token"))
    # Not the key itself: other users can read a browser's arguments, and its history is kept.
    link = f"{call.config.api_url}/#ticket={ticket}"
    stdio.emit(f"{link}\n")
    stdio.tell("This link signs in once, within two minutes.")
    if browser and _has_browser():
        webbrowser.open(link)
