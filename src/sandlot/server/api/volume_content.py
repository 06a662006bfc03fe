"""The routes under /volumecontent. They stream, and take the volume's own token."""

import asyncio
import json
import posixpath
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sandlot.server.api import bodies, models, requests
from sandlot.server.api.errors import printable, rest_error
from sandlot.server.errors import InvalidArgument, TooLarge, Unauthenticated
from sandlot.server.model import FileType, VolumeRecord
from sandlot.server.proxy.client import CLOSED
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens
from sandlot.server.volumes import Volumes
from sandlot.server.volumes.content import Content
from sandlot.server.volumes.entries import Entry
from sandlot.server.volumes.writing import Metadata

PREFIX = "/volumecontent/"

_MAX_PATCH_BYTES = 4096
_METHODS = {"path": ("GET", "PATCH", "DELETE"), "dir": ("GET", "POST"), "file": ("GET", "PUT")}
_TYPES = {
    FileType.FILE: "file",
    FileType.DIR: "directory",
    FileType.SYMLINK: "symlink",
    FileType.OTHER: "unknown",
}
# A guest's bytes must never be active content on this origin.
_DOWNLOAD_HEADERS = [
    (b"content-type", b"application/octet-stream"),
    (b"content-security-policy", b"sandbox"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-cache"),
]


class _Patch(requests.Request):
    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


class _Query:
    def __init__(self, scope: Scope) -> None:
        """Starlette would replace bytes that are not UTF-8, and so name some other file."""
        text = scope["query_string"].decode(errors="surrogateescape")
        self._values = dict(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))
        if "path" not in self._values:
            raise InvalidArgument("the query parameter `path` is missing")
        self.path: str = self._values["path"]

    def number(self, name: str) -> int | None:
        if (text := self._values.get(name)) is None:
            return None
        if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):  # 0644 is meant as octal
            raise InvalidArgument(f"{name} must be a decimal number, with no leading zero")
        return int(text)

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.number("uid"), self.number("gid"), self.number("mode"))

    @property
    def force(self) -> bool:
        if (text := self._values.get("force", "false").lower()) not in ("true", "false"):
            raise InvalidArgument("force must be true or false")
        return bool(text == "true")


class VolumeContent:
    def __init__(self, volumes: Volumes, keys: Keys, tokens: Tokens) -> None:
        self._volumes = volumes
        self._keys = keys
        self._tokens = tokens

    def _admit(self, headers: dict[bytes, bytes], volume: str) -> VolumeRecord:
        """Teams may use the same name, so it is the credential that says which volume is meant."""
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        volume_id = self._tokens.volume_of(token) if scheme.lower() == b"bearer" else None
        if volume_id is None and b"x-api-key" in headers:
            return self._volumes.get(self._keys.admit(headers).team_id, volume)
        if volume_id and volume in (volume_id, (record := self._volumes.by_id(volume_id)).name):
            return record
        raise Unauthenticated(
            "this needs the volume's own token in `Authorization: Bearer`, or a key in X-API-Key"
        )

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        volume, _, resource = scope["path"].removeprefix(PREFIX).partition("/")
        content = self._volumes.content(self._admit(dict(scope["headers"]), volume))
        method = scope["method"]
        response: Response | None = None
        if resource not in _METHODS:
            response = rest_error(404, f"a volume has no route {resource[:200]!r}")
        elif method not in _METHODS[resource]:
            response = rest_error(405, f"{method} is not allowed on a volume's /{resource}")
            response.headers["allow"] = ", ".join(_METHODS[resource])
        elif (method, resource) == ("GET", "file"):
            await _download(content, _Query(scope).path, scope[CLOSED], send)
        else:
            with suppress(ClientDisconnect):
                response = await _answer(content, resource, Request(scope, receive))
        if response:
            await response(scope, receive, send)


async def _answer(content: Content, resource: str, request: Request) -> Response:
    query = _Query(request.scope)
    match request.method, resource:
        case "GET", "path":
            return _json(_encoded(await content.entry(query.path)))
        case "PATCH", "path":
            return _json(_encoded(await content.update(query.path, await _patch(request))))
        case "DELETE", "path":
            await content.remove(query.path)
            return Response(status_code=204)
        case "GET", "dir":
            depth = query.number("depth")
            entries = await content.listing(query.path, 1 if depth is None else depth)
            # One by one, since a single call would keep the interpreter's lock until it was done.
            return _json(
                await asyncio.to_thread(lambda: b"[%s]" % b",".join(map(_encoded, entries)))
            )
        case "POST", "dir":
            entry = await content.make_folder(query.path, query.metadata, query.force)
        case _:
            entry = await content.write(query.path, *_body(request), query.metadata, query.force)
    return _json(_encoded(entry), 201)


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")


def _encoded(entry: Entry) -> bytes:
    path = printable(entry.path)
    fields = {
        "name": posixpath.basename(path) or "/",
        "type": _TYPES[entry.type],
        "path": path,
        "size": entry.size,
        "mode": entry.mode,
        "uid": entry.uid,
        "gid": entry.gid,
        "atime": models.to_datetime(entry.accessed_at).isoformat(),
        "mtime": models.to_datetime(entry.modified_at).isoformat(),
        "ctime": models.to_datetime(entry.changed_at).isoformat(),
    }
    if entry.target is not None:
        fields["target"] = printable(entry.target)
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


async def _patch(request: Request) -> Metadata:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_PATCH_BYTES:
            raise TooLarge(f"the request's body is larger than {_MAX_PATCH_BYTES} bytes")
    try:
        patch = _Patch.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        where = problem["loc"][0] if problem["loc"] else "the body"
        raise InvalidArgument(f"{where}: {problem['msg']}") from None
    return Metadata(patch.uid, patch.gid, patch.mode)


def _body(request: Request) -> tuple[AsyncIterator[bytes], int | None]:
    """An upload's bytes, and how many there will be if that is known."""
    match request.headers.get("content-encoding", "identity").lower():
        case "identity":
            length = request.headers.get("content-length")
            return request.stream(), int(length) if length else None
        case "gzip":
            return bodies.gunzip(request.stream()), None
    raise InvalidArgument("Content-Encoding must be gzip or identity")


async def _download(content: Content, path: str, closed: asyncio.Future[None], send: Send) -> None:
    async with content.read(path) as (size, chunks):
        headers = [*_DOWNLOAD_HEADERS, (b"content-length", b"%d" % size)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async for chunk in chunks:
            if closed.done():
                return
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})
