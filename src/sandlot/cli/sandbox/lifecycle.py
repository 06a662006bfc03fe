"""`sandlot sandbox create | list | info | resize | kill`."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated

import typer

from sandlot import Sandbox, SandboxInfo, SandboxQuery
from sandlot.cli import completion, display, options, policy, removal, stdio, variables

app = typer.Typer()

WithTemplate = Annotated[
    str | None, typer.Option("--template", "-t", help="Only those made from this template.")
]
WithMetadata = Annotated[
    list[str] | None,
    typer.Option("--metadata", "-m", metavar="KEY=VALUE", help="Only those with this label."),
]


def _matching(template: str | None, metadata: list[str] | None) -> list[SandboxInfo]:
    return [*Sandbox.list(SandboxQuery(options.labels(metadata), template=template))]


def _pairs(metadata: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in metadata.items()]


def _left(info: SandboxInfo) -> str:
    return display.span((info.end_at - datetime.now(UTC)).total_seconds())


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
            help="Kill the sandbox after this long: 90s, 30m, 2h.",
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
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    private: Annotated[
        bool, typer.Option("--private", help="Require a token or a signed link for its ports.")
    ] = False,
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
        cpu_count=cpus,
        memory_mb=memory,
    )
    if as_json:
        display.as_json(sandbox.get_info())
    else:
        stdio.say(sandbox.sandbox_id)


@app.command("list")
def list_(
    template: WithTemplate = None,
    metadata: WithMetadata = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the ids.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the sandboxes, newest first."""
    found = _matching(template, metadata)
    if as_json:
        display.as_json([each.sandbox_id for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.sandbox_id)
    else:
        rows = (
            (
                each.sandbox_id,
                each.name or each.template_id,
                each.cpu_count,
                display.size(each.memory_mb << 20),
                _age(each),
                _left(each),
                " ".join(_pairs(each.metadata)),
            )
            for each in found
        )
        display.table(("ID", "TEMPLATE", "CPUS", "MEMORY", "AGE", "LEFT", "METADATA"), rows)


@app.command()
def info(sandbox_id: options.SandboxId, as_json: options.Json = False) -> None:
    """Show a sandbox's template, size, times and metadata."""
    found = Sandbox.get_info(sandbox_id)
    if as_json:
        display.as_json(found)
        return
    rows = [
        ("ID", found.sandbox_id),
        ("Template", found.name or found.template_id),
        ("State", found.state),
        ("CPUs", found.cpu_count),
        ("Memory", display.size(found.memory_mb << 20)),
        ("Started", f"{display.moment(found.started_at)} ({_age(found)} ago)"),
        ("Ends", f"{display.moment(found.end_at)} (in {_left(found)})"),
        *(("Metadata", pair) for pair in _pairs(found.metadata)),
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
    every: Annotated[bool, typer.Option("--all", help="All that `list` would show.")] = False,
    template: WithTemplate = None,
    metadata: WithMetadata = None,
) -> int:
    """End sandboxes and delete their data. Prints the id of each."""
    if bool(ids) == every:
        raise typer.BadParameter("give either ids or --all")
    if not every and (template is not None or metadata):
        raise typer.BadParameter("--template and --metadata apply only to --all")
    if template == "":  # from an unset variable, it would match them all
        raise typer.BadParameter("it is empty", param_hint="--template")
    wanted = ids or [each.sandbox_id for each in _matching(template, metadata)]
    missed = False
    for sandbox_id, was_running in removal.kill_each(wanted, {}):
        if was_running:
            stdio.say(sandbox_id)
        elif ids:
            missed = True
            stdio.warn(f"sandbox {sandbox_id} is not running")
    return 1 if missed else 0
