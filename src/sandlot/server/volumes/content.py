"""A volume's files, reached from the host. Paths are a caller's, from the volume's root."""

import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from sandlot.server.errors import (
    AlreadyExists,
    DiskFull,
    InvalidArgument,
    NotFound,
    SandlotError,
    Unavailable,
    WrongState,
)
from sandlot.server.model import MIB, FileType, VolumeRecord
from sandlot.server.runtime.descriptors import opened
from sandlot.server.volumes import entries, paths, removal, writing
from sandlot.server.volumes.entries import Entry
from sandlot.server.volumes.images import Images
from sandlot.server.volumes.mounts import Mounts, Visit
from sandlot.server.volumes.writing import Draft, Metadata

_CHUNK = MIB
REFUSALS: dict[int | None, tuple[type[SandlotError], str]] = {
    errno.ENOENT: (NotFound, "was not found"),
    errno.ENOTDIR: (NotFound, "was not found: part of the path is not a folder"),
    errno.EEXIST: (AlreadyExists, "already exists"),
    errno.EISDIR: (AlreadyExists, "already exists, and is a folder"),
    errno.ELOOP: (InvalidArgument, "leads through too many symlinks"),
    errno.ENAMETOOLONG: (InvalidArgument, "leads to a path that is too long"),
    errno.EWOULDBLOCK: (WrongState, "is under a sandbox's lease; try again"),
    errno.EBUSY: (WrongState, "kept changing while it was looked up; try again"),
}


def _refusal(error: OSError, record: VolumeRecord, path: str) -> SandlotError:
    if error.errno == errno.ENOSPC:
        return DiskFull(
            f"volume {record.name} has no room for {path!r}: its size is {record.size_mb} MiB"
        )
    kind, words = REFUSALS.get(error.errno, (Unavailable, f"failed: {error.strerror}"))
    return kind(f"{path!r} in volume {record.name} {words}")


class Content:
    def __init__(
        self,
        record: Callable[[], VolumeRecord],
        take: Callable[[str], Awaitable[None]],
        images: Images,
        mounts: Mounts,
    ) -> None:
        """`record` raises NotFound once the volume has been deleted."""
        self._record = record
        self._take = take
        self._images = images
        self._mounts = mounts

    @asynccontextmanager
    async def _visit(self, path: str) -> AsyncIterator[tuple[Visit, str]]:
        record, path = self._record(), paths.clean(path)
        await self._take(record.id)
        try:
            async with self._mounts.visit(self._images.path(record.id)) as visit:
                yield visit, path
        except OSError as error:
            raise _refusal(error, record, path) from error

    async def used_bytes(self) -> int:
        async with self._visit("/") as (visit, _):
            usage = await visit.run(lambda: os.fstatvfs(visit.root))
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    async def entry(self, path: str) -> Entry:
        async with self._visit(path) as (visit, path):
            return await visit.run(lambda: entries.at(visit.root, path))

    async def listing(self, path: str, depth: int) -> list[Entry]:
        if not 1 <= depth <= entries.MAX_DEPTH:
            raise InvalidArgument(f"depth must be from 1 to {entries.MAX_DEPTH}")
        async with self._visit(path) as (visit, path):
            return await visit.run(lambda: entries.beneath(visit.root, path, depth))

    async def update(self, path: str, metadata: Metadata) -> Entry:
        async with self._visit(path) as (visit, path):
            return await visit.run(lambda: writing.update(visit.root, path, metadata))

    async def make_folder(self, path: str, metadata: Metadata, force: bool) -> Entry:
        async with self._visit(path) as (visit, path):
            await visit.run(self._images.require_room)
            return await visit.run(lambda: writing.make_folder(visit.root, path, metadata, force))

    async def remove(self, path: str) -> None:
        async with self._visit(path) as (visit, path):
            if path == "/":
                raise InvalidArgument("a volume's root cannot be removed")
            steps = visit.held.enter_context(closing(removal.remove(visit.root, path)))
            while await visit.run(lambda: next(steps, False)):
                pass

    async def write(
        self,
        path: str,
        chunks: AsyncIterator[bytes],
        size: int | None,
        metadata: Metadata,
        force: bool,
    ) -> Entry:
        """`size`, where it is known, lets a file that cannot fit be refused before it is sent."""
        async with self._visit(path) as (visit, path):

            def begin() -> Draft:
                self._images.require_room(size or 0)
                draft = Draft(visit.root, visit.held, path, metadata, force)
                draft.require_room(size or 0)
                return draft

            def append(data: bytearray) -> None:
                self._images.require_room(len(data))
                draft.write(data)

            draft, batch = await visit.run(begin), bytearray()
            async for chunk in chunks:
                batch += chunk
                if len(batch) >= _CHUNK:
                    await visit.run(partial(append, batch))
                    batch = bytearray()
            await visit.run(partial(append, batch))
            return await visit.run(draft.publish)

    @asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """The file's size as it is opened, and exactly that many bytes."""
        async with self._visit(path) as (visit, path):

            def begin() -> tuple[int, int]:
                with paths.find(visit.root, path) as found:
                    if (entry := entries.describe(found, path)).type is not FileType.FILE:
                        raise InvalidArgument(f"{path!r} is not a regular file")
                    # Without O_NONBLOCK this would wait for a guest to give up its lease.
                    file = opened(paths.itself(found), os.O_RDONLY | os.O_NONBLOCK)
                    return visit.held.enter_context(file), entry.size

            async def chunks(left: int) -> AsyncIterator[bytes]:
                while left:
                    if not (chunk := await visit.run(partial(os.read, fd, min(left, _CHUNK)))):
                        raise WrongState(f"{path!r} shrank while it was being read")
                    left -= len(chunk)
                    yield chunk

            fd, size = await visit.run(begin)
            yield size, chunks(size)
