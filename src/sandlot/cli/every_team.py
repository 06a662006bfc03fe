"""An administrator's way to act for each team in turn."""

from typing import Any

from sandlot import ApiParams
from sandlot._shared.call import Call
from sandlot._sync.connection import configure, control
from sandlot.exceptions import NotFoundException


def ask(method: str, path: str, server: ApiParams) -> Any:
    call = Call(configure(server, path, None), path)
    return control(call, method, f"/sandlot/v1{path}", lambda reply: reply)


def options(server: ApiParams) -> list[ApiParams]:
    """Another key gets only its own team."""
    try:
        teams = ask("GET", "/teams", server)
    except NotFoundException:  # a server from before there were teams, still running
        return [server]
    return [{**server, "api_headers": {"Sandlot-Team": each["name"]}} for each in teams]
