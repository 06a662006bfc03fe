"""Immutable files, named by the SHA-256 of their content."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from sandlot.server.folder import publish


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, digest: str) -> Path:
        return self._folder / digest

    def add(self, draft: Path) -> str:
        """Takes over a file on the same filesystem, and returns its digest."""
        with draft.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        publish(draft, self.path(digest))
        return digest

    def keep_only(self, digests: Collection[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in digests:
                path.unlink()
