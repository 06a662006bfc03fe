"""Files that a client sends ahead of a build. Their hash is the client's own, and only a key."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from sandlot.server.builds.cache import UPLOAD
from sandlot.server.builds.job import Tools
from sandlot.server.builds.sources import upload_key
from sandlot.server.errors import TooLarge
from sandlot.server.folder import discard
from sandlot.server.model import MIB
from sandlot.server.tasks import uncancelled

_PIECE = MIB


class Uploads:
    def __init__(self, tools: Tools, scratch: Path) -> None:
        self._tools = tools
        self._scratch = scratch

    def has(self, team_id: str, files_hash: str) -> bool:
        return self._tools.cache.get(upload_key(team_id, files_hash)) is not None

    def _check(self, size: int) -> None:
        if size > (most := self._tools.settings.max_layer_mb) * MIB:
            raise TooLarge(f"an upload can have at most {most:,} MiB (max_layer_mb)")

    async def receive(
        self, team_id: str, files_hash: str, chunks: AsyncIterator[bytes], length: int
    ) -> None:
        """`length` is 0 if it is not known."""
        cache, draft = self._tools.cache, self._scratch / f"upload-{uuid.uuid4()}"
        self._check(length)
        await self._tools.collector.make_room(length)
        with self._tools.capacity.taking_disk(length):
            pass
        try:
            with draft.open("wb") as file:
                piece = bytearray()
                async for chunk in chunks:
                    piece += chunk
                    if len(piece) >= _PIECE:
                        self._check(file.tell() + len(piece))
                        await self._tools.collector.make_room(len(piece))
                        with self._tools.capacity.taking_disk(len(piece)):
                            await uncancelled(asyncio.to_thread(file.write, piece))
                        piece.clear()
                file.write(piece)
            with cache.pinning() as pins:
                blob = await cache.add(draft, pins)
                await cache.put(upload_key(team_id, files_hash), team_id, blob, UPLOAD)
        finally:
            discard(draft)
