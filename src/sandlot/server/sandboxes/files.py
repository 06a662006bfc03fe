"""Files, with E2B's meaning: calls act as root, and the user only sets home and ownership."""

import asyncio
import errno
import posixpath
import secrets
import stat
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass

from sandlot.server.agent import filesystem
from sandlot.server.agent.filesystem import Download, EventType, Status
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import (
    AlreadyExists,
    DataLost,
    DiskFull,
    InvalidArgument,
    LimitReached,
    NotFound,
    PermissionDenied,
    SandlotError,
    TooLarge,
)
from sandlot.server.sandboxes.accounts import Accounts, User
from sandlot.server.sandboxes.pacing import Pace
from sandlot.server.sandboxes.sandbox import Sandbox

MAX_ENTRIES = 100_000
_MAX_LISTING_TEXT = 32 << 20
_MAX_METADATA_KEY = 246
_MAX_METADATA = 4096
_MAX_WATCHER_ID = 64
_MAX_POLL_WAIT_MS = 300_000
_EVENTS_PER_TURN = 200


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    status: Status
    owner: str
    group: str

    @property
    def text_size(self) -> int:
        """Of the parts whose length the guest chooses."""
        metadata = sum(len(key) + len(value) for key, value in self.status.metadata.items())
        return metadata + sum(map(len, (self.path, self.status.target, self.owner, self.group)))


@dataclass(frozen=True, slots=True)
class Change:
    type: EventType
    name: str
    entry: Entry | None


class Armed:
    """The first event of a watch."""


class Files:
    """One call's view of a sandbox's files. A `key` is from `inputs.call_key`."""

    def __init__(self, sandbox: Sandbox, accounts: Accounts, user: User) -> None:
        self._agent = sandbox.agent
        self._record = sandbox.record
        self._accounts = accounts
        self._user = user

    @classmethod
    async def of(cls, sandbox: Sandbox, user: str | None) -> "Files":
        accounts = await sandbox.accounts()
        return cls(sandbox, accounts, sandbox.user(accounts, user))

    def resolve(self, path: str) -> str:
        return self._user.resolve(path, self._record.system.build.workdir)

    def _named(self, path: str) -> str:
        """For calls that destroy: an unset variable must not come to mean the home folder."""
        if not path:
            raise InvalidArgument("the path is empty")
        return self.resolve(path)

    def _entry(self, path: str, status: Status) -> Entry:
        accounts = self._accounts
        return Entry(path, status, accounts.user_name(status.uid), accounts.group_name(status.gid))

    async def stat(self, path: str) -> Entry:
        path = self.resolve(path)
        with self._explained(path):
            return self._entry(path, await filesystem.stat(self._agent, path))

    async def walk(self, path: str, depth: int) -> list[Entry]:
        """Depth first, in name order. Of symlinks, only `path` itself is followed."""
        root = self.resolve(path)
        entries: list[Entry] = []
        pending: list[tuple[Entry, int]] = []
        text = 0

        async def push_children(folder: str, level: int) -> None:
            nonlocal text
            found = []
            async with aclosing(filesystem.children(self._agent, folder)) as children:
                async for name, status in children:
                    found.append(self._entry(posixpath.join(folder, name), status))
                    text += found[-1].text_size
                    count = len(entries) + len(pending) + len(found)
                    if count > MAX_ENTRIES or text > _MAX_LISTING_TEXT:
                        raise TooLarge(
                            f"the listing is over the limit of {MAX_ENTRIES} entries or 32 MiB; "
                            "list less deeply"
                        )
            found.sort(key=lambda entry: entry.path, reverse=True)
            pending.extend((entry, level) for entry in found)

        with self._explained(root):
            await push_children(root, 1)
        while pending:
            entry, level = pending.pop()
            entries.append(entry)
            if level < depth and stat.S_ISDIR(entry.status.mode):
                try:
                    await push_children(entry.path, level + 1)
                except AgentError as error:  # it may have gone meanwhile, or be closed even to root
                    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                        raise self._explain(error, entry.path) from error
        return entries

    async def make_dir(self, path: str, key: int) -> Entry:
        path = self.resolve(path)
        with self._explained(path):
            status = await filesystem.make_dir(
                self._agent, path, self._user.uid, self._user.gid, key
            )
        return self._entry(path, status)

    async def move(self, source: str, destination: str, key: int) -> Entry:
        source, destination = self._named(source), self._named(destination)
        try:
            owner = self._user.uid, self._user.gid
            status = await filesystem.move(self._agent, source, destination, *owner, key)
        except AgentError as error:
            raise self._explain(error, source if error.step == "stat" else destination) from error
        return self._entry(destination, status)

    async def remove(self, path: str, key: int) -> None:
        if (path := self._named(path)) == "/":
            raise InvalidArgument("/ cannot be removed")
        with self._explained(path):
            await filesystem.remove(self._agent, path, key)

    @asynccontextmanager
    async def read(self, path: str, offset: int, length: int | None) -> AsyncIterator[Download]:
        path = self.resolve(path)
        with self._explained(path):
            async with filesystem.read(self._agent, path, offset, length) as download:
                yield download

    async def write(
        self, path: str, content: AsyncIterable[bytes], metadata: Mapping[str, str], key: int
    ) -> str:
        """Returns the absolute path. A write that fails leaves the file as it was."""
        path = self._named(path)
        _check_metadata(metadata)
        with self._explained(path):
            owner = self._user.uid, self._user.gid
            await filesystem.write(self._agent, path, *owner, metadata, content, key)
        return path

    async def watch(
        self, path: str, recursive: bool, entries: bool, pace: Pace
    ) -> AsyncGenerator[Armed | Change | None]:
        """None is a keepalive."""
        path = self.resolve(path)
        with self._explained(path):
            async with filesystem.watch(self._agent, path, recursive, entries) as watch:
                yield Armed()
                while True:
                    event = await watch.next(pace.patience())
                    yield self._change(path, event) if event else None

    async def add_watcher(self, path: str, recursive: bool, entries: bool, key: int) -> str:
        """The agent keeps it, and its events, across a restart of the server."""
        path, watcher_id = self.resolve(path), f"{key or secrets.randbits(64):016x}"
        with self._explained(path):
            await filesystem.add_watcher(self._agent, watcher_id, path, recursive, entries, key)
        return watcher_id

    async def poll_watcher(self, watcher_id: str, wait_ms: int, key: int) -> list[Change]:
        if wait_ms > _MAX_POLL_WAIT_MS:
            raise InvalidArgument(f"a poll can wait for at most {_MAX_POLL_WAIT_MS} ms")
        with self._explained(_checked(watcher_id)):
            path, events = await filesystem.poll_watcher(self._agent, watcher_id, wait_ms, key)
        changes: list[Change] = []
        text = 0
        for event in events:
            changes.append(change := self._change(path, event))
            if (text := text + (change.entry.text_size if change.entry else 0)) > _MAX_LISTING_TEXT:
                raise DataLost("the events' entries exceed 32 MiB; poll more often")
            if len(changes) % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)
        return changes

    async def remove_watcher(self, watcher_id: str, key: int) -> None:
        with self._explained(_checked(watcher_id)):
            await filesystem.remove_watcher(self._agent, watcher_id, key)

    def _change(self, root: str, event: filesystem.Event) -> Change:
        if event.status is None:
            return Change(event.type, event.name, None)
        path = posixpath.normpath(posixpath.join(root, event.name))
        return Change(event.type, event.name, self._entry(path, event.status))

    @contextmanager
    def _explained(self, subject: str) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            raise self._explain(error, subject) from error

    def _explain(self, error: AgentError, subject: str) -> SandlotError:
        match error.errno, error.step:
            case errno.ESRCH, "select":
                return NotFound(f"there is no watcher {subject!r}")
            case (errno.ENOENT, _) | (errno.ENOTDIR, "stat"):
                return NotFound(f"{subject!r} does not exist")
            case errno.EEXIST, "mkdir":
                return AlreadyExists(f"{subject!r} already exists")
            case errno.ENOTDIR, _:
                return InvalidArgument(f"{subject!r}, or a name above it, is not a directory")
            case errno.EISDIR, _:
                return InvalidArgument(f"{subject!r} is a directory")
            case errno.ENXIO, _:
                return InvalidArgument(f"{subject!r} is not a regular file")
            case errno.EXDEV, _:
                return InvalidArgument(f"{subject!r} is on another filesystem; run mv instead")
            case errno.EINVAL, "rename":
                return InvalidArgument(f"cannot move a directory into itself, to {subject!r}")
            case errno.ENOBUFS, "watch":
                return DataLost("events came faster than they were read, and some were lost")
            case errno.ENOSPC | errno.EMFILE, "watch":
                return LimitReached("the sandbox has reached its limit of watches; stop some")
            case errno.ENOSPC | errno.E2BIG, "metadata":
                return InvalidArgument(f"there is no room for this metadata on {subject!r}")
            case errno.ENOSPC | errno.EDQUOT | errno.EFBIG, _:
                size = self._record.system.disk_mb
                return DiskFull(f"no space left for {subject!r}; the sandbox's disk is {size} MiB")
            case errno.EACCES | errno.EPERM | errno.EROFS, _:
                return PermissionDenied(f"{subject!r}: {error}")
        return InvalidArgument(f"{subject!r}: {error}")


def _checked(watcher_id: str) -> str:
    if len(watcher_id) > _MAX_WATCHER_ID or "\0" in watcher_id:
        raise NotFound("there is no such watcher")
    return watcher_id


def _check_metadata(metadata: Mapping[str, str]) -> None:
    text = "".join(key + value for key, value in metadata.items())
    if not (text.isascii() and text.isprintable()):
        raise InvalidArgument("file metadata must be printable ASCII")
    if not all(0 < len(key) <= _MAX_METADATA_KEY for key in metadata):
        raise InvalidArgument(f"a metadata key must be 1 to {_MAX_METADATA_KEY} characters long")
    if len(text) > _MAX_METADATA:
        raise InvalidArgument(f"file metadata cannot exceed {_MAX_METADATA} bytes")
