"""What the shell offers after Tab. It must be quick and silent, whatever state the server is in."""

import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

import sandlot

_PATIENCE = 1.5
_HARMLESS = re.compile(r"[\w./:-]+", re.ASCII)  # zsh evaluates what it is offered


def _offered(incomplete: str, names: Callable[["sandlot.ApiParams"], Iterable[str]]) -> list[str]:
    found: list[str] = []

    def fetch() -> None:
        with suppress(Exception):
            # A call that is given the server's URL never starts it.
            for name in names(sandlot.ConnectionConfig(retries=0).get_api_params()):
                found.append(name)

    # No request's timeout bounds the lookup of a host's name.
    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    return [each for each in found[:] if _HARMLESS.fullmatch(each) and each.startswith(incomplete)]


def sandbox_ids(incomplete: str) -> list[str]:
    return _offered(
        incomplete, lambda server: (each.sandbox_id for each in sandlot.Sandbox.list(**server))
    )


def snapshots(incomplete: str) -> list[str]:
    def names(server: sandlot.ApiParams) -> Iterable[str]:
        for each in sandlot.Sandbox.list_snapshots(**server):
            yield short_name(each.snapshot_id)

    return _offered(incomplete, names)


def templates(incomplete: str) -> list[str]:
    def names(server: sandlot.ApiParams) -> Iterable[str]:
        for each in sandlot.Template.list(**server):
            yield from map(short_name, each.names)

    return _offered(incomplete, names)


def short_name(snapshot_id: str) -> str:
    """Without the parts that go without saying. Bash would also break the word at a colon."""
    return snapshot_id.removeprefix("default/").removesuffix(":default")


def volumes(incomplete: str) -> list[str]:
    return _offered(
        incomplete, lambda server: (each.name for each in sandlot.Volume.list(**server))
    )


def volume_places(incomplete: str) -> list[str]:
    return [f"{each}:" for each in volumes(incomplete)] if incomplete else []


def places(incomplete: str) -> list[str]:
    """With nothing on offer, the shell completes local files."""
    if not incomplete.isalnum():
        return []
    return [f"{each}:" for each in sandbox_ids(incomplete)]
