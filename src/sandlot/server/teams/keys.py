"""API keys. The database holds only their hashes."""

import hashlib
import os
import secrets

from sandlot._local import SetupError
from sandlot.server.errors import Unauthenticated
from sandlot.server.folder import DataFolder
from sandlot.server.store import Store, keys

_DEFAULT_TEAM = "default"
_LOCAL_KEY = "local"
_MIN_KEY_LENGTH = 32


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, folder: DataFolder, store: Store) -> None:
        """The key file is the truth about the local key: deleting it has a new one made."""
        if not folder.api_key.exists():
            # Older E2B clients refuse a key of any other shape.
            folder.write(folder.api_key, f"e2b_{secrets.token_hex(20)}\n".encode())
            if "SUDO_UID" in os.environ:
                os.chown(folder.api_key, int(os.environ["SUDO_UID"]), -1)
        key = folder.api_key.read_bytes().strip()
        if len(key) < _MIN_KEY_LENGTH:
            raise SetupError(f"{folder.api_key} holds no usable key", "Delete it to get a new one.")
        store.run_now(keys.put, _DEFAULT_TEAM, _LOCAL_KEY, _digest(key))
        self._teams = store.run_now(keys.teams_by_digest)

    def team_of(self, key: bytes | None) -> str:
        """The lookup is by hash, so its timing says nothing about any key."""
        if not key:
            raise Unauthenticated("an API key is needed in X-API-Key; `sandlot env` prints it")
        if team_id := self._teams.get(_digest(key)):
            return team_id
        raise Unauthenticated("the API key is not valid for this server; `sandlot env` prints it")
