"""Finds the server that the SDK is to use. E2B's variables are never read."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from sandlot import _local, _login
from sandlot._local import Endpoint, SetupError


class NotRunning(SetupError):
    """The local server is the one to use, and it is not serving."""

    def __init__(self, folder: Path) -> None:
        # sudo has a PATH of its own, and drops SANDLOT_DATA_DIR.
        program = shutil.which("sandlot", path=Path(sys.executable).parent)
        command = [program] if program else [sys.executable, "-m", "sandlot"]
        place = [] if folder == _local.DEFAULT_DATA_DIR else [f"--data-dir={folder}"]
        super().__init__(
            "the local Sandlot server is not running",
            f"Start it with: sudo {shlex.join([*command, 'start', *place])}",
        )
        self.folder = folder


def locate(url: str | None, api_key: str | None) -> Endpoint:
    api_key = api_key or os.environ.get("SANDLOT_API_KEY")
    if url := url or os.environ.get("SANDLOT_URL"):
        return Endpoint(url, api_key or _stored_key(url))
    if login := _login.in_use():
        return Endpoint(login.url, api_key or login.api_key)
    _local.require_linux()
    folder = _local.data_folder()
    if _local.lock_holder(folder / _local.URL_FILE) is None:
        raise NotRunning(folder)  # and whatever has its port now must not be sent the key
    return _local.local_endpoint(folder, api_key)


def _stored_key(url: str) -> str:
    """A stored key goes only to the server that it is for."""
    if (login := _login.load()) and login.url == url.rstrip("/"):
        return login.api_key
    with suppress(SetupError):
        _local.require_linux()
        local = _local.local_endpoint(folder := _local.data_folder())
        if (
            local.url == url.rstrip("/")
            and _local.lock_holder(folder / _local.URL_FILE) is not None
        ):
            return local.api_key
    raise SetupError(
        "there is no API key for the server at that URL",
        "Pass api_key, set SANDLOT_API_KEY, or run `sandlot auth login`.",
    )
