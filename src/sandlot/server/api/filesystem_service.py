"""filesystem.Filesystem."""

import asyncio
import posixpath
import stat
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from protobuf.wkt import Timestamp

from sandlot._gen import filesystem_pb as pb
from sandlot._gen.filesystem_connect import Filesystem
from sandlot.server.api.errors import printable
from sandlot.server.api.rpc import current, oneof
from sandlot.server.sandboxes.files import Armed, Change, Entry, Files

_TYPES = {stat.S_IFREG: pb.FileType.FILE, stat.S_IFDIR: pb.FileType.DIRECTORY}
_BATCH = 200

Item = TypeVar("Item")
Converted = TypeVar("Converted")


async def _files() -> Files:
    call = current.get()
    return await Files.of(call.sandbox, call.user)


class FilesystemService(Filesystem):
    """`allow_network_mounts` changes nothing, since a sandbox can have none."""

    async def stat(self, request: pb.StatRequest, ctx: object) -> pb.StatResponse:
        return pb.StatResponse(entry=_entry(await (await _files()).stat(request.path)))

    async def list_dir(self, request: pb.ListDirRequest, ctx: object) -> pb.ListDirResponse:
        entries = await (await _files()).walk(request.path, request.depth or 1)
        return pb.ListDirResponse(entries=await _convert(_entry, entries))

    async def make_dir(self, request: pb.MakeDirRequest, ctx: object) -> pb.MakeDirResponse:
        made = await (await _files()).make_dir(request.path, current.get().key)
        return pb.MakeDirResponse(entry=_entry(made))

    async def move(self, request: pb.MoveRequest, ctx: object) -> pb.MoveResponse:
        moved = await (await _files()).move(request.source, request.destination, current.get().key)
        return pb.MoveResponse(entry=_entry(moved))

    async def remove(self, request: pb.RemoveRequest, ctx: object) -> pb.RemoveResponse:
        await (await _files()).remove(request.path, current.get().key)
        return pb.RemoveResponse()

    async def watch_dir(
        self, request: pb.WatchDirRequest, ctx: object
    ) -> AsyncIterator[pb.WatchDirResponse]:
        files, pace, kinds = await _files(), current.get().pace(), pb.WatchDirResponse
        watch = files.watch(request.path, request.recursive, request.include_entry, pace)
        async with aclosing(watch) as events:
            async for event in events:
                if event is None:
                    yield kinds(event=oneof("keepalive", kinds.KeepAlive()))
                elif isinstance(event, Armed):
                    yield kinds(event=oneof("start", kinds.StartEvent()))
                else:
                    yield kinds(event=oneof("filesystem", _change(event)))

    async def create_watcher(
        self, request: pb.CreateWatcherRequest, ctx: object
    ) -> pb.CreateWatcherResponse:
        files = await _files()
        watcher_id = await files.add_watcher(
            request.path, request.recursive, request.include_entry, current.get().key
        )
        return pb.CreateWatcherResponse(watcher_id=watcher_id)

    async def get_watcher_events(
        self, request: pb.GetWatcherEventsRequest, ctx: object
    ) -> pb.GetWatcherEventsResponse:
        files = await _files()
        changes = await files.poll_watcher(request.watcher_id, request.wait_ms, current.get().key)
        return pb.GetWatcherEventsResponse(events=await _convert(_change, changes))

    async def remove_watcher(
        self, request: pb.RemoveWatcherRequest, ctx: object
    ) -> pb.RemoveWatcherResponse:
        await (await _files()).remove_watcher(request.watcher_id, current.get().key)
        return pb.RemoveWatcherResponse()


async def _convert(convert: Callable[[Item], Converted], items: Sequence[Item]) -> list[Converted]:
    """A long list would otherwise hold up every other request."""
    converted = list(map(convert, items[:_BATCH]))
    for start in range(_BATCH, len(items), _BATCH):
        await asyncio.sleep(0)
        converted += map(convert, items[start : start + _BATCH])
    return converted


def _entry(entry: Entry) -> pb.EntryInfo:
    status, path = entry.status, printable(entry.path)
    is_link = stat.S_ISLNK(status.mode)
    mode = status.target_mode if is_link else status.mode
    permissions = stat.filemode(status.mode)
    return pb.EntryInfo(
        name=posixpath.basename(path) or "/",
        type=_TYPES.get(stat.S_IFMT(mode), pb.FileType.UNSPECIFIED),
        path=path,
        size=status.size,
        mode=mode & 0o777,
        permissions=f"L{permissions[1:]}" if is_link else permissions,
        owner=entry.owner,
        group=entry.group,
        modified_time=Timestamp(seconds=status.seconds, nanos=status.nanoseconds),
        symlink_target=(printable(status.target) or path) if is_link else None,
        metadata={printable(k): v.decode(errors="replace") for k, v in status.metadata.items()},
        is_symlink=is_link,
    )


def _change(change: Change) -> pb.FilesystemEvent:
    return pb.FilesystemEvent(
        name=printable(change.name),
        type=pb.EventType(change.type.value),
        entry=_entry(change.entry) if change.entry else None,
    )
