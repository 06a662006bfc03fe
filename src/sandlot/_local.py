"""What the server and its clients on the same machine agree on: where settings, URL and key are."""

import os
import struct
import sys
from dataclasses import dataclass, field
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
    api_key: str = field(repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or not self.url.isprintable() or set(self.url) & set(" ?#"):
            raise SetupError(
                f"the server's address, {self.url}, is not a URL",
                "Write it as http://HOST:PORT or https://HOST.",
            )
        if parts.username is not None:
            raise SetupError("the server's URL cannot hold a password", "Send it in `headers`.")
        if f".{parts.hostname}".rstrip(".").endswith((".e2b.app", ".e2b.dev")):
            raise SetupError(
                f"{self.url} is E2B's cloud, which Sandlot's clients never contact",
                "Leave the URL out to use the local server, or give that of a Sandlot server.",
            )
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise SetupError("the API key is not printable ASCII", "Look for a stray line break.")
        object.__setattr__(self, "url", self.url.rstrip("/"))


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
    import tomllib  # slow to import, and most machines have no such file

    try:
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        values = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        is_pasted = "\N{NO-BREAK SPACE}".encode() in content
        hint = "It has no-break spaces. Type plain ones in their place." if is_pasted else ""
        raise SetupError(f"{path} is not valid TOML: {error}", hint) from error
    settings = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) in settings:
            raise SetupError(f"{path} sets {name} twice")
        settings[name] = value
    return settings


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise SetupError(
            "Sandlot's server runs only on Linux, and no remote one is configured",
            "Run it on a Linux machine or in a Linux VM, then use `sandlot auth login URL`.",
        )


def data_folder() -> Path:
    """The local server's, as that finds it."""
    named = os.environ.get("SANDLOT_DATA_DIR") or read_config(None).get("data_dir")
    return Path(str(named)).absolute() if named else DEFAULT_DATA_DIR


def lock_holder(path: Path) -> int | None:
    """The pid of the server that has locked a file: 0 if it is in another pid namespace."""
    import fcntl  # not on Windows

    layout = struct.Struct("hhqqi")  # struct flock
    try:
        with path.open("rb", buffering=0) as file:
            reply = fcntl.fcntl(file, fcntl.F_GETLK, layout.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
    except PermissionError as error:
        raise SetupError(f"{path} belongs to another user", "Run this with sudo.") from error
    except OSError:
        return None
    kind, *_, pid = layout.unpack(reply)
    return None if kind == fcntl.F_UNLCK else int(pid)


def did_not_start(log: str, where: str) -> SetupError:
    """The server's own reason, from its last words."""
    lines = log.strip().splitlines()
    start = max((n for n, line in enumerate(lines) if line.startswith("sandlot: ")), default=-1)
    reason, *fix = lines[start:] or ["it was killed"]
    return SetupError(
        f"the local server did not start: {reason.removeprefix('sandlot: ')}",
        " ".join(fix) or f"`sandlot doctor` checks this machine. {where}",
    )


def local_endpoint(folder: Path, api_key: str | None = None) -> Endpoint:
    """Where the folder's server is, or last was."""
    try:
        return Endpoint(_read_line(folder / URL_FILE), api_key or _read_line(folder / KEY_FILE))
    except PermissionError as error:
        raise SetupError(
            f"{error.filename} belongs to another user",
            f"Run this with sudo, or take it over: sudo chown {os.getuid()} {error.filename}",
        ) from error
    except OSError as error:
        raise SetupError(
            f"no server has started with the data folder {folder}",
            "Start one with `sudo sandlot start`, or name its folder with --data-dir.",
        ) from error


def _read_line(path: Path) -> str:
    line = path.read_bytes().strip()
    if not line or not line.isascii():
        raise SetupError(f"{path} is damaged", "Delete it and restart the server.")
    return line.decode()
