"""What the shell offers after Tab. It must be quick and silent, whatever state the server is in."""

import threading
from contextlib import suppress

import sandlot

_PATIENCE = 1.5


def sandbox_ids(incomplete: str) -> list[str]:
    ids: list[str] = []

    def fetch() -> None:
        with suppress(Exception):
            # A call that is given the server's URL never starts it.
            server = sandlot.ConnectionConfig(retries=0).get_api_params()
            for info in sandlot.Sandbox.list(**server):
                ids.append(info.sandbox_id)

    # No request's timeout bounds the lookup of a host's name.
    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    # zsh evaluates what it is offered.
    return [each for each in ids[:] if each.isalnum() and each.startswith(incomplete)]


def places(incomplete: str) -> list[str]:
    """With nothing on offer, the shell completes local files."""
    if not incomplete.isalnum():
        return []
    return [f"{each}:" for each in sandbox_ids(incomplete)]
