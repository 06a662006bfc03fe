"""Tokens and signed URLs. Tokens are derived from a master key, so none is stored."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sandlot._local import SetupError
from sandlot.server.folder import DataFolder

_KEY_BYTES = 32


class Tokens:
    def __init__(self, folder: DataFolder) -> None:
        if not folder.master_key.exists():
            folder.write(folder.master_key, secrets.token_bytes(_KEY_BYTES))
        self._key = folder.master_key.read_bytes()
        if len(self._key) != _KEY_BYTES:
            raise SetupError(f"{folder.master_key} is damaged", "Restore it from a backup.")
        self.mark = self.derive("mark", "")[:16]  # tells this server from any other, and is public

    def derive(
        self,
        purpose: Literal["access", "traffic", "request", "mark", "volume", "upload", "webhook"],
        subject: str,
    ) -> str:
        digest = hmac.digest(self._key, f"{purpose}:{subject}".encode(), "sha256").hex()
        return f"{subject}_{digest}" if purpose in ("access", "volume") else digest

    def key(self, purpose: Literal["sealing", "placeholders", "peers"]) -> bytes:
        return hmac.digest(self._key, f"key:{purpose}".encode(), "sha256")

    @staticmethod
    def claimed_sandbox(token: bytes) -> bytes:
        """The id that an access token starts with, or nothing. It proves nothing by itself."""
        return token.rpartition(b"_")[0]

    def grants_access(self, sandbox_id: str, token: bytes) -> bool:
        return hmac.compare_digest(self.derive("access", sandbox_id).encode(), token)

    def volume_of(self, token: bytes) -> str | None:
        """The id of the volume that this token opens, if it is genuine."""
        volume_id = token.rpartition(b"_")[0].decode("latin-1")
        genuine = hmac.compare_digest(self.derive("volume", volume_id).encode(), token)
        return volume_id if genuine else None


@dataclass(frozen=True, slots=True)
class SignedUrl:
    """E2B's scheme. The fields are the query's own values, empty when absent."""

    path: str
    operation: Literal["read", "write"]
    username: str
    expiration: str
    signature: str

    def signer(self, tokens: Iterable[tuple[str, str]]) -> str | None:
        """Of these sandbox ids and access tokens, the id whose token made the signature."""
        before = hashlib.sha256(f"{self.path}:{self.operation}:{self.username}:".encode())
        after = f":{self.expiration}" if self.expiration else ""
        signature = self.signature.encode()
        for sandbox_id, token in tokens:
            signed = before.copy()
            signed.update(f"{token}{after}".encode())
            if hmac.compare_digest(b"v1_" + base64.b64encode(signed.digest())[:-1], signature):
                return sandbox_id
        return None
