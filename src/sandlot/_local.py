"""What the server and its clients on the same machine agree on: where settings, URL and key are."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

DEFAULT_DATA_DIR = Path("/var/lib/sandlot")
DEFAULT_CONFIG = Path("/etc/sandlot/sandlot.toml")
URL_FILE = "url"
KEY_FILE = "api-key"
LOCK_FILE = "sandlot.lock"
MAX_CONFIG_BYTES = 1 << 20


class SetupError(Exception):
    """Something on this machine must be put right. `hint` says how."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise SetupError(
                f"the server's address, {self.url}, is not a URL",
                "Write it as http://HOST:PORT or https://HOST.",
            )


def read_config(path: Path | None) -> dict[str, Any]:
    """Reads the named settings file, else `SANDLOT_CONFIG`, else the default if there is one."""
    named = path or os.environ.get("SANDLOT_CONFIG")
    path = Path(named or DEFAULT_CONFIG)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not named:
            return {}
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_CONFIG_BYTES:
        raise SetupError(f"{path} is larger than 1 MiB, so it is not a settings file")
    try:
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        values = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from error
    settings = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) in settings:
            raise SetupError(f"{path} sets {name} twice")
        settings[name] = value
    return settings


def find_endpoint(data_dir: Path | None) -> Endpoint:
    """The server of `data_dir`, else the one that `SANDLOT_URL` names, else the local one."""
    if data_dir is None and (url := os.environ.get("SANDLOT_URL")):
        if not (api_key := os.environ.get("SANDLOT_API_KEY")):
            raise SetupError(
                "SANDLOT_URL is set but SANDLOT_API_KEY is not",
                "Set the key too, or unset SANDLOT_URL to use the local server.",
            )
        return Endpoint(url.rstrip("/"), api_key)

    folder = data_dir or Path(
        os.environ.get("SANDLOT_DATA_DIR")
        or str(read_config(None).get("data_dir", DEFAULT_DATA_DIR))
    )
    try:
        url, api_key = (_read_line(folder / name) for name in (URL_FILE, KEY_FILE))
    except PermissionError as error:
        raise SetupError(
            f"{error.filename} belongs to another user", "Run this command with sudo."
        ) from error
    except OSError as error:
        raise SetupError(
            f"no server has started with the data folder {folder}",
            "Start one with `sudo sandlot serve`, or name its folder with --data-dir.",
        ) from error
    return Endpoint(url, api_key)


def _read_line(path: Path) -> str:
    line = path.read_bytes().strip()
    if not line or not line.isascii():
        raise SetupError(f"{path} is damaged", "Delete it and restart the server.")
    return line.decode()
