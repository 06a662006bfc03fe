"""Storage that outlives sandboxes."""

import builtins
from collections.abc import AsyncIterator
from typing import ClassVar, Literal, Self, Unpack, cast, overload

from sandlot._async import downloads, uploads
from sandlot._async.connection import as_json, configure, control, given, no_result, read_json
from sandlot._async.downloads import AsyncFileStreamReader
from sandlot._async.volume_link import AsyncVolumeLink
from sandlot._shared import http
from sandlot._shared.by_id import dual
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, HttpVersion, ProxyTypes, merged
from sandlot._shared.entries import AsyncWriteData
from sandlot._shared.volumes import VolumeAndToken, VolumeApiParams, VolumeEntryStat, VolumeInfo
from sandlot.exceptions import VolumeException, VolumeNotFoundException, VolumePathNotFoundException

_HINTS = {"no_space": "Free some of the server's disk."}


def _path(call: Call, volume: str) -> str:
    if not isinstance(volume, str):
        raise call.invalid(f"a volume is given by its name or id, not a {type(volume).__name__}")
    if not (volume.strip(".") and volume.isprintable()):  # which would be another route
        raise call.error(VolumeNotFoundException, f"volume {volume!r} was not found")
    return f"/volumes/{http.segment(volume)}"


def _flag(force: bool | None) -> str | None:
    return "true" if force else None


class AsyncVolume:
    """A folder that sandboxes mount, and that outlives them. Get one from `create` or `connect`.

    Calls on the class are about volumes, and take a name wherever they take an id. Calls on a
    volume are about its files, need no sandbox, and raise `VolumePathNotFoundException` for a
    missing path. As in E2B, other refusals are `VolumeException`, whose `code` says why.
    """

    _bound: ClassVar[ApiParams] = {}

    def __init__(
        self,
        volume_id: str,
        name: str,
        token: str | None = None,
        domain: str | None = None,
        debug: bool | None = None,
        proxy: ProxyTypes = None,
        *,
        http_version: HttpVersion | None = None,
    ) -> None:
        """For a program that has been given a volume's token, and no API key."""
        self._id, self._name, self._token = volume_id, name, token
        self._options = merged(
            self._bound,
            {"domain": domain, "debug": debug, "proxy": proxy, "http_version": http_version},
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    @property
    def volume_id(self) -> str:
        """Unlike its name, never used again."""
        return self._id

    @property
    def name(self) -> str:
        """What `volume_mounts` takes, in place of the volume."""
        return self._name

    @property
    def token(self) -> str | None:
        """Opens its content, and nothing else."""
        return self._token

    @classmethod
    async def _call(cls, name: str, opts: ApiParams) -> Call:
        operation = f"Volume.{name}"
        config = await configure(merged(cls._bound, opts), operation, None)
        call = Call(config, operation, missing=VolumeNotFoundException)
        call.refusal, call.hints = VolumeException, _HINTS
        return call

    @classmethod
    def _opened(cls, call: Call, info: VolumeAndToken) -> Self:
        self = cls(info.volume_id, info.name, info.token)
        self._options = call.config.get_api_params()
        return self

    def _link(self, name: str, path: str, opts: VolumeApiParams) -> AsyncVolumeLink:
        token = opts.pop("token", None) or self._token
        options = cast(VolumeApiParams, merged(self._options, cast(ApiParams, opts)))
        if opts.get("api_url") and not opts.get("api_key"):
            options.pop("api_key", None)  # it may be another server's
        return AsyncVolumeLink(name, self._id, path, {**options, "token": token})

    @classmethod
    async def create(
        cls, name: str, *, size_mb: int | None = None, **opts: Unpack[ApiParams]
    ) -> Self:
        """Makes an empty volume. A retry never makes a second.

        Args:
            name: 1 to 128 letters, digits, `_` and `-`.
            size_mb: The most that it can hold. By default the server's `volume_mb`.

        Raises:
            VolumeException: With the code `already_exists` or `invalid_argument`.
        """
        call, body = await cls._call("create", opts), {"name": name, "sizeMB": size_mb}
        try:
            info = await control(call, "POST", "/volumes", VolumeAndToken._parse, body)
        except VolumeException as error:
            if error.message.endswith("already exists"):  # which E2B's API has as a plain 400
                error.code = "already_exists"
                error.hint = "Choose another name, or get that one with `Volume.connect`."
            raise
        return cls._opened(call, info)

    @classmethod
    async def connect(cls, volume_id: str, **opts: Unpack[ApiParams]) -> Self:
        """Gets a volume that exists.

        Raises:
            VolumeNotFoundException: If there is none.
        """
        call = await cls._call("connect", opts)
        info = await control(call, "GET", _path(call, volume_id), VolumeAndToken._parse)
        return cls._opened(call, info)

    @classmethod
    async def destroy(cls, volume_id: str, **opts: Unpack[ApiParams]) -> bool:
        """Deletes a volume and its content. False if there was none.

        Raises:
            VolumeException: If a sandbox mounts it, even a paused one.
        """
        call = await cls._call("destroy", opts)
        try:
            await control(call, "DELETE", _path(call, volume_id), no_result)
        except VolumeNotFoundException:
            return call.may_have_acted
        return True

    @classmethod
    async def _volume_info(cls, volume_id: str, **opts: Unpack[ApiParams]) -> VolumeAndToken:
        """A volume's token, size and use, and the sandboxes that mount it."""
        call = await cls._call("get_info", opts)
        return await control(call, "GET", _path(call, volume_id), VolumeAndToken._parse)

    async def _path_info(self, path: str, **opts: Unpack[VolumeApiParams]) -> VolumeEntryStat:
        """Describes a file, folder or symlink. On the class, given an id, describes a volume."""
        link = self._link("get_info", path, opts)
        return await link.ask("GET", link.target("path"), VolumeEntryStat._parse)

    get_info = dual(_volume_info, _path_info)

    @classmethod
    async def _list_volumes(cls, **opts: Unpack[ApiParams]) -> builtins.list[VolumeInfo]:
        """All the volumes, by name."""
        call = await cls._call("list", opts)
        return await control(call, "GET", "/volumes", lambda got: [*map(VolumeInfo._parse, got)])

    async def _list_folder(
        self, path: str, depth: int | None = None, **opts: Unpack[VolumeApiParams]
    ) -> builtins.list[VolumeEntryStat]:
        """A folder's entries, by path, to `depth` levels: 1. On the class, all the volumes."""
        link = self._link("list", path, opts)
        target = link.target("dir", depth=depth)
        return await link.ask("GET", target, lambda got: [*map(VolumeEntryStat._parse, got)])

    list = dual(_list_volumes, _list_folder)

    async def exists(self, path: str, **opts: Unpack[VolumeApiParams]) -> bool:
        """Whether anything has that path."""
        try:
            await self._path_info(path, **opts)
        except VolumePathNotFoundException:
            return False
        return True

    async def make_dir(
        self,
        path: str,
        uid: int | None = None,
        gid: int | None = None,
        mode: int | None = None,
        force: bool | None = None,
        **opts: Unpack[VolumeApiParams],
    ) -> VolumeEntryStat:
        """Makes a folder, by default `user`'s and with mode 0o755.

        `force` also makes the folders above it, and accepts one that exists.

        Raises:
            VolumeException: With the code `already_exists`.
        """
        link = self._link("make_dir", path, opts)
        target = link.target("dir", uid=uid, gid=gid, mode=mode, force=_flag(force))
        try:
            return await link.ask("POST", target, VolumeEntryStat._parse)
        except VolumeException as error:
            if force or not (error.status_code == 409 and link.call.may_have_acted):
                raise
        return await self.make_dir(path, uid, gid, mode, True, **opts)  # an earlier try made it

    async def update_metadata(
        self,
        path: str,
        uid: int | None = None,
        gid: int | None = None,
        mode: int | None = None,
        **opts: Unpack[VolumeApiParams],
    ) -> VolumeEntryStat:
        """Changes an owner, a group or a mode. What is left out stays as it is."""
        link = self._link("update_metadata", path, opts)
        body = as_json(link.call, given({"uid": uid, "gid": gid, "mode": mode}))
        return await link.ask("PATCH", link.target("path"), VolumeEntryStat._parse, body)

    @overload
    async def read_file(
        self, path: str, format: Literal["text"] = "text", **opts: Unpack[VolumeApiParams]
    ) -> str: ...

    @overload
    async def read_file(
        self, path: str, format: Literal["bytes"], **opts: Unpack[VolumeApiParams]
    ) -> bytes: ...

    @overload
    async def read_file(
        self,
        path: str,
        format: Literal["stream"],
        stream_idle_timeout: float | None = None,
        **opts: Unpack[VolumeApiParams],
    ) -> AsyncFileStreamReader: ...

    async def read_file(
        self,
        path: str,
        format: Literal["text", "bytes", "stream"] = "text",
        stream_idle_timeout: float | None = None,
        **opts: Unpack[VolumeApiParams],
    ) -> str | bytes | AsyncFileStreamReader:
        """Reads a file.

        Args:
            format: "text" is UTF-8, with U+FFFD for what is not. "stream" keeps memory flat.
            stream_idle_timeout: Takes the place of `request_timeout` once a stream has begun.

        Raises:
            VolumeException: If it is not a regular file.
        """
        link = self._link("read_file", path, opts)
        call, target = link.call, link.target("file")
        if format == "stream":
            return await downloads.open_stream(link, call, target, False, stream_idle_timeout)
        if format not in ("text", "bytes"):
            raise call.invalid("format must be one of text, bytes, stream")
        content = await downloads.read_whole(link, call, target, False)
        return content.decode(errors="replace") if format == "text" else bytes(content)

    async def write_file(
        self,
        path: str,
        data: AsyncWriteData,
        uid: int | None = None,
        gid: int | None = None,
        mode: int | None = None,
        force: bool | None = None,
        **opts: Unpack[VolumeApiParams],
    ) -> VolumeEntryStat:
        """Writes a file, by default `user`'s and with mode 0o644. It appears whole or not at all.

        Args:
            data: Text, bytes, an open file, or pieces of bytes. From 1 MiB up it is streamed, and
                is then retried only if it can be read again.
            force: Replaces a file that exists, and makes the folders above it.

        Raises:
            VolumeException: With the code `already_exists`, or `no_space` if the volume is full.
        """
        link = self._link("write_file", path, opts)
        call = link.call
        target = link.target("file", uid=uid, gid=gid, mode=mode, force=_flag(force))

        async def once(body: bytes | AsyncIterator[bytes]) -> VolumeEntryStat:
            headers = {"content-type": "application/octet-stream"}
            response = await link.send(call, "PUT", target, headers, body)
            return await read_json(call, response, VolumeEntryStat._parse)

        return await uploads.deliver(call, once, data)

    async def remove(self, path: str, **opts: Unpack[VolumeApiParams]) -> None:
        """Removes a file, or a folder with all that is in it."""
        link = self._link("remove", path, opts)
        try:
            await link.ask("DELETE", link.target("path"), no_result)
        except VolumePathNotFoundException:
            if not link.call.may_have_acted:
                raise
