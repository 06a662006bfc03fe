"""`sandlot template logs | cancel`, and how any build's progress is shown."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import typer

from sandlot import (
    BuildException,
    BuildInfo,
    LogEntry,
    LogEntryEnd,
    LogEntryStart,
    Template,
    TemplateBuildStatus,
)
from sandlot._shared.template.logs import OnLogs, line_for
from sandlot.cli import completion, display, options, stdio
from sandlot.cli.errors import Failure

app = typer.Typer()

Build = Annotated[
    str,
    typer.Argument(
        metavar="NAME[:BUILD]",
        help="A template, for its newest build; or with a build's id or tag.",
        autocompletion=completion.templates,
    ),
]


@contextmanager
def _plain_failure() -> Iterator[None]:
    """The output has been shown, and the message quotes a user's step, so is not reworded."""
    try:
        yield
    except BuildException as error:
        if error.code != "build_failed":
            raise
        raise Failure(error.message, error.hint) from None


@contextmanager
def progress() -> Iterator[OnLogs]:
    began = time.monotonic()

    def show(entry: LogEntry) -> None:
        if entry.level != "debug":
            stdio.tell(line_for(entry, time.monotonic() - began), bold=entry.kind == "step")

    with _plain_failure():
        yield show


def report(build: BuildInfo, as_json: bool, *, exact: bool = False) -> None:
    """Prints what --template takes to start it."""
    name, _, tag = build.name.partition(":")
    if as_json:
        display.as_json(build)
    elif exact:
        stdio.say(f"{name}:{build.build_id}")
    elif tag or "default" in build.tags or not build.tags:
        stdio.say(build.name)
    else:
        stdio.say(f"{name}:{build.tags[0]}")


@app.command()
def logs(
    build: Build,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Go on until it ends, and fail if the build does."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print a build's log."""
    began: datetime | None = None

    def show(entry: LogEntry) -> None:
        nonlocal began
        if isinstance(entry, LogEntryStart | LogEntryEnd):
            return
        began = began or entry.timestamp
        if as_json:
            display.as_json(entry, indent=None)
        else:
            stdio.say(line_for(entry, (entry.timestamp - began).total_seconds()))

    if follow:
        with _plain_failure():
            Template.wait_for_build(build, show)
        return
    page, offset = Template.get_build_status(build), 0
    found = BuildInfo(page.template_id, page.build_id, build, build)
    while page.log_entries:
        for entry in page.log_entries:
            show(entry)
        page = Template.get_build_status(found, offset := offset + len(page.log_entries))


@app.command()
def cancel(build: Build) -> None:
    """Stop a build that is waiting or running, and print its id."""
    page = Template.get_build_status(build)
    found = BuildInfo(page.template_id, page.build_id, build, build)
    if page.status == TemplateBuildStatus.ERROR or not Template.cancel_build(found):
        raise Failure(f"build {page.build_id} has already ended")
    stdio.say(page.build_id)
