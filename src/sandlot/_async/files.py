"""`sandbox.files`."""

import builtins
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, overload

from sandlot._async import downloads, uploads
from sandlot._async.connection import control
from sandlot._async.downloads import AsyncFileStreamReader
from sandlot._async.link import AsyncLink
from sandlot._async.native.watch import AsyncWatching
from sandlot._gen import filesystem_pb as pb
from sandlot._shared.call import Call
from sandlot._shared.config import checked_headers
from sandlot._shared.encoding import as_bytes, encoded
from sandlot._shared.entries import (
    AsyncWriteData,
    ChangeKind,
    EntryInfo,
    FileChange,
    FileType,
    TransferProgress,
    TransferResult,
    WriteEntry,
    WriteInfo,
)
from sandlot._shared.file_messages import SERVICE, entry
from sandlot._shared.http import query
from sandlot.exceptions import (
    FileNotFoundException,
    InvalidArgumentException,
    SandboxException,
    SandboxNotRunningException,
)

_FILES_PER_FORM = 1000


def _target(call: Call, route: str, path: str | None, user: str | None) -> str:
    try:
        return route + query(path=path, username=user)
    except UnicodeEncodeError:
        raise call.invalid("a path or a user's name must be valid Unicode") from None


def _metadata_headers(call: Call, metadata: Mapping[str, str] | None) -> dict[str, str]:
    try:
        return checked_headers(
            {f"X-Metadata-{key}": value for key, value in (metadata or {}).items()}
        )
    except InvalidArgumentException as error:
        raise call.claim(error) from None


def _changes(reply: Any) -> list[FileChange]:
    types = {each.value: each for each in FileType}
    return [
        FileChange(each["path"], ChangeKind(each["kind"]), types.get(each["type"]))
        for each in reply
    ]


class AsyncFilesystem(AsyncWatching):
    """A sandbox's files.

    Calls act as root. `user`, by default the template's, owns what is made, and a relative path or
    `~` starts at that user's home folder. `request_timeout` is the seconds that a call may go
    without progress, and defaults to the sandbox's: 60. Every call raises
    `SandboxNotRunningException` once the sandbox has ended.
    """

    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    def _call(self, name: str, request_timeout: float | None) -> Call:
        return self._link.call(f"files.{name}", request_timeout, FileNotFoundException)

    @overload
    async def read(
        self,
        path: str,
        format: Literal["text"] = "text",
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
    ) -> str: ...

    @overload
    async def read(
        self,
        path: str,
        format: Literal["bytes"],
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
    ) -> bytearray: ...

    @overload
    async def read(
        self,
        path: str,
        format: Literal["stream"],
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        stream_idle_timeout: float | None = None,
    ) -> AsyncFileStreamReader: ...

    async def read(
        self,
        path: str,
        format: Literal["text", "bytes", "stream"] = "text",
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        stream_idle_timeout: float | None = None,
    ) -> str | bytearray | AsyncFileStreamReader:
        """Reads a file.

        Args:
            format: "text" is UTF-8, with U+FFFD for what is not. "stream" keeps memory flat.
            gzip: Compresses it on the way, which pays only on a slow network.
            stream_idle_timeout: Takes the place of `request_timeout` once a stream has begun.

        Raises:
            FileNotFoundException: If it does not exist.
            InvalidArgumentException: If it is not a regular file.
        """
        call = self._call("read", request_timeout)
        target = _target(call, "/files", path, user)
        if format == "stream":
            return await downloads.open_stream(self._link, call, target, gzip, stream_idle_timeout)
        if format not in ("text", "bytes"):
            raise call.invalid("format must be one of text, bytes, stream")
        content = await downloads.read_whole(self._link, call, target, gzip)
        return content.decode(errors="replace") if format == "text" else content

    async def write(
        self,
        path: str,
        data: AsyncWriteData,
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        use_octet_stream: bool | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> WriteInfo:
        """Writes a file, and the folders above it. If it fails, the file is left as it was.

        Args:
            data: Text, bytes, an open file, or pieces of bytes. From 1 MiB up it is streamed, and
                is then retried only if it can be read again.
            gzip: Compresses it on the way, which pays only on a slow network.
            use_octet_stream: Changes nothing: the SDK picks the encoding.
            metadata: Printable ASCII, up to 4 KiB. It replaces the file's. Keys are lowercased.

        Raises:
            NotEnoughSpaceException: If the sandbox's disk is full.
            InvalidArgumentException: If the path is a folder.
        """
        call = self._call("write", request_timeout)
        target, headers = _target(call, "/files", path, user), _metadata_headers(call, metadata)
        return (await uploads.upload(self._link, call, target, headers, data, gzip))[0]

    async def write_files(
        self,
        files: Sequence[WriteEntry],
        user: str | None = None,
        request_timeout: float | None = None,
        gzip: bool = False,
        use_octet_stream: bool | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> builtins.list[WriteInfo]:
        """Writes `{"path": ..., "data": ...}` for each file, in order, as `write` does.

        Small files share requests. If one fails, those before it stay written.
        """
        link, first = self._link, self._call("write_files", request_timeout)
        headers = _metadata_headers(first, metadata)
        written: list[WriteInfo] = []
        form: list[tuple[str, bytes]] = []
        room = uploads.PIECE

        async def flush() -> None:
            nonlocal room
            if form:
                call = self._call("write_files", request_timeout)
                target = _target(call, "/files", None, user)
                written.extend(await uploads.upload_form(link, call, target, headers, form))
            form.clear()
            room = uploads.PIECE

        for file in files:
            path, data = file["path"], file["data"]
            data = as_bytes(first, data) if isinstance(data, str) else data
            if not isinstance(data, bytes) or len(data) >= room or len(form) == _FILES_PER_FORM:
                await flush()
            if (
                isinstance(data, bytes)
                and len(data) < room
                and not gzip
                and uploads.fits_in_form(path)
            ):
                form.append((path, data))
                room -= len(data)
                continue
            await flush()
            call = self._call("write_files", request_timeout)
            written += await uploads.upload(
                link, call, _target(call, "/files", path, user), headers, data, gzip
            )
        await flush()
        return written

    async def list(
        self,
        path: str,
        depth: int | None = 1,
        user: str | None = None,
        request_timeout: float | None = None,
    ) -> builtins.list[EntryInfo]:
        """Lists a folder, `depth` levels deep, in name order, each folder before its content.

        As in E2B, dangling links, FIFOs, sockets and devices are left out.

        Raises:
            FileNotFoundException: If it does not exist.
            InvalidArgumentException: If it is not a folder, or there are over 100,000 entries.
        """
        call = self._call("list", request_timeout)
        if depth is not None and depth < 1:
            raise call.invalid("depth should be at least 1")
        request = encoded(call, pb.ListDirRequest(path=path, depth=depth or 1).to_binary)
        reply = await self._link.unary(
            call, SERVICE + "ListDir", request, pb.ListDirResponse.from_binary, user
        )
        return [entry(each) for each in reply.entries if each.type]

    async def _stat(self, call: Call, path: str, user: str | None) -> EntryInfo:
        request = encoded(call, pb.StatRequest(path=path).to_binary)
        reply = await self._link.unary(
            call, SERVICE + "Stat", request, pb.StatResponse.from_binary, user
        )
        return entry(reply.entry)

    async def exists(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> bool:
        """Whether anything has this path, a dangling link included."""
        try:
            await self._stat(self._call("exists", request_timeout), path, user)
        except FileNotFoundException:
            return False
        return True

    async def get_info(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> EntryInfo:
        """Describes a file, folder or link.

        Raises:
            FileNotFoundException: If it does not exist.
        """
        return await self._stat(self._call("get_info", request_timeout), path, user)

    async def remove(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> None:
        """Removes a file, or a folder with all that is in it. A missing path is no error."""
        call = self._call("remove", request_timeout)
        request = encoded(call, pb.RemoveRequest(path=path).to_binary)
        await self._link.unary(
            call, SERVICE + "Remove", request, pb.RemoveResponse.from_binary, user
        )

    async def rename(
        self,
        old_path: str,
        new_path: str,
        user: str | None = None,
        request_timeout: float | None = None,
    ) -> EntryInfo:
        """Moves a file or folder, making the folders above `new_path` and replacing a file there.

        Raises:
            FileNotFoundException: If `old_path` does not exist.
        """
        call = self._call("rename", request_timeout)
        request = encoded(call, pb.MoveRequest(source=old_path, destination=new_path).to_binary)
        reply = await self._link.unary(
            call, SERVICE + "Move", request, pb.MoveResponse.from_binary, user
        )
        return entry(reply.entry)

    async def _make_dir(self, call: Call, path: str, user: str | None) -> bool:
        request = encoded(call, pb.MakeDirRequest(path=path).to_binary)
        try:
            await self._link.unary(
                call, SERVICE + "MakeDir", request, pb.MakeDirResponse.from_binary, user
            )
        except SandboxException as error:
            if error.code != "already_exists":
                raise
            return False
        return True

    async def make_dir(
        self, path: str, user: str | None = None, request_timeout: float | None = None
    ) -> bool:
        """Makes a folder and those above it. False if it existed.

        Raises:
            InvalidArgumentException: If a file is in the way.
        """
        return await self._make_dir(self._call("make_dir", request_timeout), path, user)

    async def changes(
        self, path: str = "/", user: str | None = None, request_timeout: float | None = None
    ) -> builtins.list[FileChange]:
        """What has been added, changed and deleted under `path` since the sandbox began, by path.

        An added folder comes with all its content, and a deleted one alone. A folder counts as
        changed only if its mode or owner has. `/dev`, `/proc` and `/sys` are left out.

        Raises:
            InvalidArgumentException: If there are over 100,000 changes.
        """
        call = self._link.call("files.changes", request_timeout, SandboxNotRunningException)
        route = f"/sandlot/v1/sandboxes/{self._link.sandbox_id}/changes"
        return await control(call, "GET", _target(call, route, path, user), _changes)

    async def upload_dir(
        self,
        local_path: str | os.PathLike[str],
        path: str,
        *,
        ignore: str | Iterable[str] = (),
        on_progress: Callable[[TransferProgress], object] | None = None,
        user: str | None = None,
        request_timeout: float | None = None,
    ) -> TransferResult:
        """Copies a local folder's content into `path`, with its modes, times and symlinks.

        It is merged with what is there. The template's `tar` writes it, with `user`'s rights.

        Args:
            ignore: Patterns as in .gitignore: a list, or such a file's text.
            on_progress: Is called after each MiB.

        Raises:
            InvalidArgumentException: If `local_path` is not a folder.
            SandboxException: If a file cannot be read or written. Those before it stay written.
        """
        from sandlot._async import folders  # slow to import

        call = self._call("upload_dir", request_timeout)
        archive = await folders.survey(call, local_path, ignore)
        await self._make_dir(self._call("upload_dir", request_timeout), path, user)
        return await folders.upload(self._link, call, archive, path, user, on_progress)

    async def download_dir(
        self,
        path: str,
        local_path: str | os.PathLike[str],
        *,
        ignore: str | Iterable[str] = (),
        on_progress: Callable[[TransferProgress], object] | None = None,
        max_bytes: int = 16 << 30,
        user: str | None = None,
        request_timeout: float | None = None,
    ) -> TransferResult:
        """Copies a folder's content into `local_path`, with its modes, times and symlinks.

        It is merged with what is there, once all has arrived. The template's `tar` reads it, with
        `user`'s rights. Whatever the sandbox sends, nothing is written outside `local_path`, and
        no setuid bit or device is made. Symlinks are copied as they are, so they can lead anywhere.

        Args:
            ignore: Patterns as in .gitignore: a list, or such a file's text.
            on_progress: Is called after each MiB.
            max_bytes: The most that the sandbox may send: 16 GiB.

        Raises:
            FileNotFoundException: If `path` does not exist.
            SandboxException: If a file cannot be read or written, or the archive is unsafe.
        """
        from sandlot._async import folders  # slow to import

        await self._stat(self._call("download_dir", request_timeout), path, user)
        call = self._call("download_dir", request_timeout)
        return await folders.download(
            self._link, call, path, local_path, ignore, max_bytes, user, on_progress
        )
