"""`sandlot auth`. None of it starts a server: a call that is given a URL never does."""

import getpass
import ipaddress
import os
import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from sandlot import AuthenticationException, Sandbox, SandlotException, _local, _login
from sandlot._local import Endpoint, SetupError
from sandlot._shared import discovery
from sandlot.cli import display, errors, options, stdio
from sandlot.cli.errors import Failure, UsageFailure

_group = typer.Typer(help="Choose the server to use.")
app = typer.Typer()
app.add_typer(_group, name="auth")

_MAX_KEY_BYTES = 4096
_PATIENCE = 10
_OVERRIDES = ("SANDLOT_URL", "SANDLOT_DATA_DIR", "SANDLOT_API_KEY")


def _verify(endpoint: Endpoint) -> None:
    Sandbox.list(
        limit=1,
        api_url=endpoint.url,
        api_key=endpoint.api_key,
        request_timeout=_PATIENCE,
        retries=1,
    ).next_items()


def _is_exposed(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    return parts.scheme == "http" and not is_loopback


def _ask_for_key() -> str:
    if sys.stdin.isatty():
        try:
            key = getpass.getpass("API key: ")
        except EOFError:
            key = ""
    else:
        content = sys.stdin.buffer.read(_MAX_KEY_BYTES + 1)
        if len(content) > _MAX_KEY_BYTES:
            raise Failure("stdin is too long to be an API key")
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        key = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if not key.strip():
        raise Failure("no API key was given", "On the server, `sandlot env` prints it.")
    return key.strip()


# An extra argument would be refused with an error that repeats it.
@_group.command(context_settings={"allow_extra_args": True})
def login(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as https://sandlot.example.com")],
) -> None:
    """Check and save a remote server's key, which is asked for or read from stdin."""
    if context.args:
        raise UsageFailure(
            "the key cannot be an argument, where other users and the shell's history see it",
            "Type it at the prompt, or pipe it in.",
        )
    url = Endpoint(url, "").url
    if _is_exposed(url):
        stdio.warn(
            f"warning: {url} is plain HTTP, so the network can read the key and all that is sent",
            "Use https, or an SSH tunnel.",
        )
    endpoint = Endpoint(url, _ask_for_key())
    try:
        _verify(endpoint)
    except AuthenticationException:
        hint = "On the server, `sandlot env` prints it."
        raise Failure(f"{url} refused that API key", hint) from None
    _login.save(endpoint)
    stdio.say(f"Logged in to {url}. The key is in {_login.path()}.")
    for name in filter(os.environ.get, _OVERRIDES):
        stdio.warn(f"warning: {name} is set, and overrides this login", f"Run: unset {name}")


@_group.command()
def logout() -> None:
    """Forget the saved server and its key."""
    try:
        _login.path().unlink()
    except (FileNotFoundError, NotADirectoryError):
        stdio.say("No login is saved.")
    else:
        stdio.say("Logged out.")


def _reason() -> str:
    """In the order of `discovery.locate`."""
    if os.environ.get("SANDLOT_URL"):
        return "SANDLOT_URL is set"
    if _login.in_use():
        return f"it is the login saved in {_login.path()}"
    if os.environ.get("SANDLOT_DATA_DIR"):
        return f"SANDLOT_DATA_DIR names the local server of {_local.data_folder()}"
    return f"no other is configured, so it is the local server of {_local.data_folder()}"


def _masked(key: str) -> str:
    return "****" + (key[-4:] if len(key) >= 20 else "")


@_group.command()
def info(as_json: options.Json = False) -> int:
    """Show which server is in use and why, and whether it takes the key."""
    reason, endpoint = _reason(), None
    problem: Exception | None = None
    try:
        _verify(endpoint := discovery.locate(None, None))
    except AuthenticationException as error:
        problem = Failure(error.message, "Correct SANDLOT_API_KEY, or log in again.")
    except (SetupError, SandlotException) as error:
        problem = error
    facts = {
        "url": endpoint and endpoint.url,
        "reason": reason,
        "api_key": endpoint and _masked(endpoint.api_key),
        "api_key_from": "SANDLOT_API_KEY" if os.environ.get("SANDLOT_API_KEY") else "file",
        "problem": problem and errors.explain(problem)[0],
    }
    if as_json:
        display.as_json(facts)
    else:
        origin = " (SANDLOT_API_KEY)" if os.environ.get("SANDLOT_API_KEY") else ""
        rows = [
            ("Server", facts["url"] or "none"),
            ("Why", reason),
            ("Key", f"{facts['api_key']}{origin}" if endpoint else "none"),
            ("Status", "not usable" if problem else "ok"),
        ]
        display.table(None, rows)
    return errors.report(problem) if problem else 0
