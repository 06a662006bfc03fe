"""Immutable files, named by the SHA-256 of their content."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from sandlot.server.folder import publish


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, digest: str) -> Path:
        return self._folder / digest

    def add(self, draft: Path, digest: str | None = None) -> str:
        """Takes over a file on the same filesystem, and returns its digest."""
        digest = digest or digest_of(draft)
        if self.path(digest).exists():  # it may be mounted
            draft.unlink()
        else:
            publish(draft, self.path(digest))
        return digest

    def sizes(self) -> dict[str, int]:
        """What each takes on the disk."""
        return {path.name: path.stat().st_blocks * 512 for path in self._folder.iterdir()}

    def keep_only(self, digests: Collection[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in digests:
                path.unlink()
