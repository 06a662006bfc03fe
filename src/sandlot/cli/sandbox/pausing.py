"""`sandlot sandbox pause | resume | fork | rollback`."""

import math
from typing import Annotated

import typer

from sandlot import Sandbox, SandboxOnResumeOptions, SandboxState, SandlotException
from sandlot.cli import completion, display, errors, options, progress, stdio

app = typer.Typer()

Lifetime = Annotated[
    float | None,
    typer.Option(
        parser=options.seconds,
        metavar="TIME",
        help="How long it then runs: 90s, 30m, 2h.",
        show_default="5m",
    ),
]


def _whole(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)


@app.command()
def pause(
    ids: options.SandboxIds,
    hibernate: Annotated[
        bool, typer.Option("--hibernate", help="Wait until its memory is on disk.")
    ] = False,
    files_only: options.FilesOnly = False,
    retention: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds,
            metavar="TIME",
            help="Delete it once it has been paused this long: 12h, 30d, or 0 for never.",
            show_default="as it was",
        ),
    ] = None,
) -> int:
    """Pause sandboxes, with their processes, until `resume`. Prints the id of each."""
    if hibernate and files_only:
        raise typer.BadParameter("--files-only keeps no memory, so there is none to --hibernate")
    status = 0
    for sandbox_id in dict.fromkeys(ids):
        try:
            if retention is not None:  # first, so that a wrong one changes nothing
                Sandbox.set_paused_retention(sandbox_id, _whole(retention) or None)
            with progress.shown(f"Pausing {sandbox_id}"):
                was_running = Sandbox.pause(
                    sandbox_id, mode="filesystem" if files_only else None, hibernate=hibernate
                )
        except SandlotException as error:
            if error.status_code is None:  # it is not about this one alone
                raise
            status = errors.report(error)
            continue
        if not was_running:
            stdio.warn(f"sandbox {sandbox_id} was already paused")
        stdio.say(sandbox_id)
    return status


@app.command()
def resume(
    sandbox_id: options.SandboxId,
    timeout: Lifetime = None,
    reboot: Annotated[
        bool, typer.Option("--reboot", help="Drop its memory, and start it from its files.")
    ] = False,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    as_json: options.Json = False,
) -> None:
    """Resume a paused sandbox, and print its id."""
    if Sandbox.get_info(sandbox_id).state is SandboxState.RUNNING:
        if reboot or cpus is not None or memory is not None:
            hint = "--reboot, --cpus and --memory apply only to a paused one."
            raise errors.Failure(f"sandbox {sandbox_id} is running", hint)
        stdio.warn(f"sandbox {sandbox_id} was already running")
    how = SandboxOnResumeOptions(action="reboot" if reboot else "restore")
    if cpus is not None:
        how["cpu_count"] = cpus
    if memory is not None:
        how["memory_mb"] = memory
    with progress.shown("Resuming"):
        sandbox = Sandbox.connect(sandbox_id, _whole(timeout), on_resume=how)
    if as_json:
        display.as_json(sandbox.get_info())
    else:
        stdio.say(sandbox_id)


@app.command()
def fork(
    sandbox_id: options.SandboxId,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, max=100, metavar="N", help="How many copies.")
    ] = 1,
    timeout: Lifetime = None,
    files_only: options.FilesOnly = False,
    as_json: options.Json = False,
) -> int:
    """Start copies of a running sandbox, with its processes. Prints the id of each."""
    with progress.shown("Forking"):
        results = Sandbox.fork(
            sandbox_id, _whole(timeout), count, mode="filesystem" if files_only else None
        )
    forks = [each for each in results if isinstance(each, Sandbox)]
    if as_json:
        display.as_json([each.get_info() for each in forks])
    else:
        for each in forks:
            stdio.say(each.sandbox_id)
    failures = [errors.explain(each) for each in results if isinstance(each, Exception)]
    for message, hint in dict.fromkeys(failures):
        stdio.warn(f"{failures.count((message, hint))} of {count} did not start: {message}", hint)
    return 1 if failures else 0


@app.command()
def rollback(
    sandbox_id: options.SandboxId,
    snapshot: Annotated[
        str,
        typer.Argument(
            metavar="SNAPSHOT", help="Its name or id.", autocompletion=completion.snapshots
        ),
    ],
) -> None:
    """Take a sandbox's files and processes back to a snapshot. It keeps its id."""
    with progress.shown("Rolling back"):
        Sandbox.rollback(sandbox_id, snapshot)
