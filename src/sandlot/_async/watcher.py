"""A watch that the agent keeps, so that no event is lost while the connection is broken."""

from contextlib import suppress
from typing import Self

from sandlot._async.link import AsyncLink
from sandlot._gen import filesystem_pb as pb
from sandlot._shared.encoding import encoded
from sandlot._shared.entries import FilesystemEvent
from sandlot._shared.file_messages import SERVICE, event
from sandlot.exceptions import FileNotFoundException, NotFoundException, SandboxNotRunningException

OPERATION = "files.watch_dir"


class AsyncWatcher:
    def __init__(self, link: AsyncLink, watcher_id: str) -> None:
        self.link = link
        self._id = watcher_id
        self._unanswered: str | None = None  # the key of a poll whose events may not have arrived

    @classmethod
    async def create(
        cls,
        link: AsyncLink,
        path: str,
        user: str | None,
        request_timeout: float | None,
        recursive: bool,
        include_entry: bool,
    ) -> Self:
        call = link.call(OPERATION, request_timeout, FileNotFoundException)
        request = pb.CreateWatcherRequest(
            path=path, recursive=recursive, include_entry=include_entry
        )
        reply = await link.unary(
            call,
            SERVICE + "CreateWatcher",
            encoded(call, request.to_binary),
            pb.CreateWatcherResponse.from_binary,
            user,
        )
        return cls(link, reply.watcher_id)

    async def poll(self, request_timeout: float | None, wait: float = 0) -> list[FilesystemEvent]:
        call = self.link.call(OPERATION, request_timeout)
        call.timeout = call.timeout and call.timeout + wait
        call.progress()
        call.wakes = not wait  # or a watch in the background would undo every pause
        call.key = self._unanswered = self._unanswered or call.key
        request = pb.GetWatcherEventsRequest(watcher_id=self._id, wait_ms=round(wait * 1000))
        reply = await self.link.unary(
            call,
            SERVICE + "GetWatcherEvents",
            request.to_binary(),
            pb.GetWatcherEventsResponse.from_binary,
        )
        self._unanswered = None
        return [*map(event, reply.events)]

    async def remove(self, request_timeout: float | None) -> None:
        call = self.link.call(OPERATION, request_timeout)
        call.wakes = False
        request = pb.RemoveWatcherRequest(watcher_id=self._id).to_binary()
        with suppress(NotFoundException, SandboxNotRunningException):
            await self.link.unary(
                call, SERVICE + "RemoveWatcher", request, pb.RemoveWatcherResponse.from_binary
            )
