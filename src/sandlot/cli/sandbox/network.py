"""`sandlot sandbox network | egress`."""

import time
from collections.abc import Iterator
from typing import Annotated

import typer

from sandlot import (
    ConnectionConfig,
    Sandbox,
    SandboxEgressEntry,
    SandboxInfo,
    SandboxNotFoundException,
)
from sandlot.cli import display, options, policy, stdio

app = typer.Typer()

_POLL_SECONDS = 0.5
_HEADINGS = ("TIME", "PROTOCOL", "NAME", "ADDRESS", "VERDICT", "SENT", "RECEIVED", "REASON")


def _facts(info: SandboxInfo) -> Iterator[tuple[str, object]]:
    found = info.network or {}
    yield "Internet", "on" if info.allow_internet_access else "off"
    yield from (("Allow", each) for each in found.get("allow_out", ()))
    yield from (("Deny", each) for each in found.get("deny_out", ()))
    for host, rules in found.get("rules", {}).items():
        for rule in rules:
            names = rule.get("transform", {}).get("headers")  # a value may be a credential
            yield "Rule", f"{host} sets {', '.join(names or ['no header'])}"
    if proxy := found.get("egress_proxy"):
        yield "Proxy", proxy["address"] + (" over TLS" if "tls" in proxy else "")
    if "dns_servers" in found:
        yield "DNS", " ".join(found["dns_servers"]) or "none"
    yield "Ports", "public" if found.get("allow_public_traffic", True) else "private"


@app.command()
def network(
    sandbox_id: options.SandboxId,
    no_internet: options.NoInternet = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    header: options.Header = None,
    egress_proxy: options.EgressProxy = None,
    clear: Annotated[bool, typer.Option("--open", help="Clear the policy.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show a sandbox's network policy. With options, replace the whole of it first."""
    wanted = policy.egress(
        {"allow": allow, "deny": deny, "header": header, "egress_proxy": egress_proxy}
    )
    if clear and (wanted or no_internet):
        raise typer.BadParameter("--open clears the policy, so it takes no other option")
    if clear or wanted or no_internet:
        Sandbox.update_network(sandbox_id, {**wanted, "allow_internet_access": not no_internet})
    info = Sandbox.get_info(sandbox_id)
    if as_json:
        internet = {"allow_internet_access": info.allow_internet_access}
        display.as_json({**internet, **(info.network or {})})
    else:
        display.table(None, _facts(info))


def _row(entry: SandboxEgressEntry) -> tuple[str, ...]:
    return (
        display.moment(entry.timestamp),
        entry.protocol,
        entry.name or "-",
        f"{entry.address or ''}:{entry.port}" if entry.port is not None else "-",
        entry.verdict + (" (open)" if entry.open else ""),
        display.size(entry.bytes_sent),
        display.size(entry.bytes_received),
        entry.reason or "",
    )


def _stage(entry: SandboxEgressEntry) -> object:
    """Without the counts, or a download would be news at every poll."""
    return entry.timestamp, entry.protocol, entry.port, entry.verdict, entry.reason, entry.open


def _news(sandbox_id: str) -> Iterator[SandboxEgressEntry]:
    yield from (entries := Sandbox.get_egress_log(sandbox_id))
    # Named, so that following does not start the server again once it has been stopped.
    server = ConnectionConfig().get_api_params()
    while True:
        time.sleep(_POLL_SECONDS)
        seen = {*map(_stage, entries)}
        try:
            entries = Sandbox.get_egress_log(sandbox_id, **server)
        except SandboxNotFoundException:
            return
        yield from (entry for entry in entries if _stage(entry) not in seen)


@app.command()
def egress(
    sandbox_id: options.SandboxId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the sandbox ends.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, an entry a line.")] = False,
) -> None:
    """Show what a sandbox has tried to reach, and why anything was refused."""
    entries = _news(sandbox_id) if follow else Sandbox.get_egress_log(sandbox_id)
    if not (follow or as_json):
        display.table(_HEADINGS, map(_row, entries))
        return
    for entry in entries:
        if as_json:
            display.as_json(entry, indent=None)
        else:
            stdio.say("  ".join(_row(entry)).rstrip())
