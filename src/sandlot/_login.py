"""The remote server that `sandlot auth login` has saved for this user."""

import json
import os
from pathlib import Path

from sandlot._local import Endpoint, SetupError

_MAX_BYTES = 64 << 10


def path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "sandlot/login.json").expanduser()


def load() -> Endpoint | None:
    try:
        with path().open("rb") as file:
            saved = json.loads(file.read(_MAX_BYTES))
        return Endpoint(saved["url"], saved["api_key"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except RuntimeError as error:
        if not isinstance(error, RecursionError):
            return None  # this user has no home folder
        raise _damaged() from error
    except PermissionError as error:
        if not os.access(path().parent, os.X_OK):
            return None  # HOME is still that of the user who ran su
        raise _damaged() from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SetupError) as error:
        raise _damaged() from error


def _damaged() -> SetupError:
    return SetupError(f"cannot read the login in {path()}", "Run `sandlot auth login` again.")


def in_use() -> Endpoint | None:
    """Naming a data folder asks for the local server."""
    return None if os.environ.get("SANDLOT_DATA_DIR") else load()


def save(endpoint: Endpoint) -> None:
    draft = path().with_suffix(f".{os.getpid()}")
    try:
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump({"url": endpoint.url, "api_key": endpoint.api_key}, file)
        draft.replace(path())
    except OSError as error:
        raise SetupError(f"cannot write {path()}: {error.strerror}") from error
