"""`sandlot sandbox create | list | info | resize | kill`."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

import typer

from sandlot import Sandbox, SandboxInfo, SandboxLifecycle, SandboxQuery, SandboxState
from sandlot.cli import completion, display, mounts, options, policy, removal, stdio, variables

app = typer.Typer()

WithState = Annotated[
    SandboxState | None, typer.Option("--state", "-s", help="Only those in this state.")
]

_WHERE = {
    "frozen": "frozen: its memory is still the host's",
    "hibernated": "hibernated: its memory is on disk",
    "stopped": "stopped: only its files are kept",
}


def _matching(
    template: str | None, metadata: list[str] | None, state: SandboxState | None
) -> list[SandboxInfo]:
    query = SandboxQuery(options.labels(metadata), [state] if state else None, template=template)
    return [*Sandbox.list(query)]


def _lifecycle(
    auto_pause: bool, auto_resume: bool, files_only: bool, retention: float | None
) -> SandboxLifecycle:
    if files_only and (auto_resume or not auto_pause):
        raise typer.BadParameter("--files-only needs --auto-pause, and rules out --auto-resume")
    lifecycle = SandboxLifecycle(auto_resume=auto_resume)
    if auto_pause or auto_resume:
        lifecycle["on_timeout"] = (
            {"action": "pause", "mode": "filesystem"} if files_only else "pause"
        )
    if retention is not None:
        lifecycle["paused_retention"] = math.ceil(retention)
    return lifecycle


def _left(info: SandboxInfo) -> str:
    end = info.end_at if info.state is SandboxState.RUNNING else info.paused_expires_at
    return display.span((end - datetime.now(UTC)).total_seconds()) if end else "-"


def _future(info: SandboxInfo) -> Iterator[tuple[str, str]]:
    lifecycle = info.lifecycle
    if info.state is SandboxState.RUNNING:
        pauses = lifecycle and lifecycle["on_timeout"] == "pause"
        yield "Pauses" if pauses else "Ends", f"{display.moment(info.end_at)} (in {_left(info)})"
    elif expiry := info.paused_expires_at:
        yield "Expires", f"{display.moment(expiry)} (in {_left(info)})"
    if lifecycle and lifecycle["auto_resume"]:
        yield "Resumes", "on any request"
    if lifecycle and (retention := lifecycle["paused_retention"]):
        yield "Retention", display.span(retention)


def _age(info: SandboxInfo) -> str:
    return display.span((datetime.now(UTC) - info.started_at).total_seconds())


@app.command()
def create(
    template: options.Template = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds,
            metavar="TIME",
            help="Kill or pause the sandbox after this long: 90s, 30m, 2h.",
            show_default="5m",
        ),
    ] = None,
    env: options.Env = None,
    env_file: options.EnvFile = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option("--metadata", "-m", metavar="KEY=VALUE", help="A label to find it by."),
    ] = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    isolation: options.Isolation = None,
    volume: options.Volumes = None,
    auto_pause: Annotated[
        bool, typer.Option("--auto-pause", help="Pause it at its timeout, instead of killing it.")
    ] = False,
    auto_resume: Annotated[
        bool, typer.Option("--auto-resume", help="As --auto-pause, and let any request resume it.")
    ] = False,
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Have --auto-pause keep only its files.")
    ] = False,
    retention: options.Retention = None,
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    private: Annotated[
        bool, typer.Option("--private", help="Require a token or a signed link for its ports.")
    ] = False,
    transcript: options.Transcript = None,
    as_json: options.Json = False,
) -> None:
    """Start a sandbox, and print its id."""
    network = policy.for_create(
        {"allow": allow, "deny": deny, "header": header, "egress_proxy": egress_proxy}, private
    )
    sandbox = Sandbox.create(
        template,
        None if timeout is None else math.ceil(timeout),
        options.labels(metadata),
        variables.gather(env, env_file),
        allow_internet_access=not no_internet,
        network=network,
        lifecycle=_lifecycle(auto_pause, auto_resume, files_only, retention),
        volume_mounts=mounts.parse(volume),
        cpu_count=cpus,
        memory_mb=memory,
        isolation=isolation,
        transcript=bool(transcript),
    )
    if as_json:
        display.as_json(sandbox.get_info())
    else:
        stdio.say(sandbox.sandbox_id)


@app.command("list")
def list_(
    template: options.WithTemplate = None,
    metadata: options.WithMetadata = None,
    state: WithState = None,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """List the sandboxes, running and paused, newest first."""
    found = _matching(template, metadata, state)
    if as_json:
        display.as_json([each.sandbox_id for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.sandbox_id)
    else:
        rows = (
            (
                each.sandbox_id,
                display.marked(each.name or each.template_id, each.isolation),
                each.state,
                each.cpu_count,
                display.size(each.memory_mb << 20),
                _age(each),
                _left(each),
                " ".join(display.pairs(each.metadata)),
            )
            for each in found
        )
        display.table(
            ("ID", "TEMPLATE", "STATE", "CPUS", "MEMORY", "AGE", "LEFT", "METADATA"), rows
        )


@app.command()
def info(sandbox_id: options.SandboxId, as_json: options.Json = False) -> None:
    """Show a sandbox's state, template, size, times, volumes and metadata."""
    found = Sandbox.get_info(sandbox_id)
    if as_json:
        display.as_json(found)
        return
    where = _WHERE.get(found.pause_state or "")
    rows = [
        ("ID", found.sandbox_id),
        ("Template", found.name or found.template_id),
        ("State", f"{found.state} ({where})" if where else found.state),
        *([("Note", found.pause_note)] if found.pause_note else []),
        ("CPUs", found.cpu_count),
        ("Memory", display.size(found.memory_mb << 20)),
        ("Isolation", found.isolation),
        ("Started", f"{display.moment(found.started_at)} ({_age(found)} ago)"),
        *_future(found),
        *([("Transcript", "yes")] if found.has_transcript else []),
        *(("Volume", mounts.spelled(each)) for each in found.volume_mounts),
        *(("Metadata", pair) for pair in display.pairs(found.metadata)),
    ]
    display.table(None, rows)


@app.command()
def resize(
    sandbox_id: options.SandboxId, cpus: options.Cpus = None, memory: options.Memory = None
) -> None:
    """Change a running sandbox's CPUs or memory."""
    if cpus is None and memory is None:
        raise typer.BadParameter("give --cpus, --memory or both")
    Sandbox.resize(sandbox_id, cpu_count=cpus, memory_mb=memory)


@app.command()
def kill(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID", help="The sandboxes.", autocompletion=completion.sandbox_ids),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="All that `list` would show, paused ones too.")
    ] = False,
    template: options.WithTemplate = None,
    metadata: options.WithMetadata = None,
    state: WithState = None,
) -> int:
    """End sandboxes, paused or not, and delete their data. Prints the id of each."""
    if bool(ids) == every:
        raise typer.BadParameter("give either ids or --all")
    if not every and (template is not None or metadata or state):
        raise typer.BadParameter("--template, --metadata and --state apply only to --all")
    if template == "":  # from an unset variable, it would match them all
        raise typer.BadParameter("it is empty", param_hint="--template")
    wanted = ids or [each.sandbox_id for each in _matching(template, metadata, state)]
    missed = False
    for sandbox_id, was_running in removal.kill_each(wanted, {}):
        if was_running:
            stdio.say(sandbox_id)
        elif ids:
            missed = True
            stdio.warn(f"sandbox {sandbox_id} is not running")
    return 1 if missed else 0
