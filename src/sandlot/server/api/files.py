"""GET and POST /files."""

import asyncio
import mimetypes
import posixpath
import re
import zlib
from collections.abc import AsyncIterator
from email.utils import formatdate, parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import parse_qsl, quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope, Send

from sandlot.server.agent.filesystem import Download
from sandlot.server.api import bodies
from sandlot.server.api.errors import rest_error
from sandlot.server.errors import InvalidArgument, SandboxUnreachable, TooLarge
from sandlot.server.sandboxes import inputs
from sandlot.server.sandboxes.accounts import MAX_NAME, MAX_PATH
from sandlot.server.sandboxes.files import Files
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.teams.tokens import SignedUrl

MAX_FILES = 10_000
# Signed URLs are for browsers. No cookie is involved, so any origin may use one that it holds.
CROSS_ORIGIN = {"access-control-allow-origin": "*"}
# A guest's bytes must never be active content on this origin.
_INERT = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}
_OPERATIONS: dict[str, Literal["read", "write"]] = {"GET": "read", "HEAD": "read", "POST": "write"}
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_METADATA = "x-metadata-"
_UNTRUSTED_SIZE = 4096  # files in /proc and /sys claim 0 or 4096 bytes, whatever they hold
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True]


def preflight() -> Response:
    allowed = {"access-control-allow-methods": "GET, POST", "access-control-allow-headers": "*"}
    return Response(status_code=204, headers=CROSS_ORIGIN | allowed)


def signed_url(scope: Scope) -> SignedUrl | None:
    query, operation = Request(scope).query_params, _OPERATIONS.get(scope["method"])
    if scope["path"] != "/files" or not operation or "signature" not in query:
        return None
    expiration = query.get("signature_expiration", "")
    if not re.fullmatch(r"(-?[0-9]{1,18})?", expiration):
        raise InvalidArgument("signature_expiration must be a Unix time in seconds")
    path, username = query.get("path", ""), query.get("username", "")
    if len(path) > MAX_PATH or len(username) > MAX_NAME:
        raise InvalidArgument(
            f"a path is at most {MAX_PATH} bytes long, and a user's name {MAX_NAME}"
        )
    return SignedUrl(path, operation, username, expiration, query["signature"])


def _path(request: Request) -> str:
    """Starlette would replace bytes that are not UTF-8, and so name some other file."""
    query: str = request.scope["query_string"].decode("latin-1")
    return dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape")).get("path", "")


async def upload(sandbox: Sandbox, request: Request) -> Response:
    """In a form, files before the one that fails stay written."""
    files = await Files.of(sandbox, request.query_params.get("username"))
    path = _path(request)
    metadata = {
        name.removeprefix(_METADATA): value
        for name, value in request.headers.items()
        if name.startswith(_METADATA)
    }
    chunks: AsyncIterator[bytes] = request.stream()
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "gzip":
        chunks = bodies.gunzip(chunks)
    elif encoding != "identity":
        raise InvalidArgument("Content-Encoding must be gzip or identity")

    content_type = request.headers.get("content-type", "")
    key = dict(request.scope["headers"]).get(b"idempotency-key")
    written: dict[str, dict[str, Any]] = {}

    async def write(name: str, content: AsyncIterator[bytes]) -> None:
        if not name:
            raise InvalidArgument("the upload names no file: give the query parameter `path`")
        if (target := files.resolve(name)) in written:
            raise InvalidArgument(f"{target!r} is in the request twice; the first was written")
        if len(written) == MAX_FILES:
            raise TooLarge(f"one request can hold {MAX_FILES} files; that many were written")
        await files.write(name, content, metadata, inputs.call_key(key, part=len(written)))
        written[target] = {"name": posixpath.basename(target), "type": "file", "path": target}
        if metadata:
            written[target]["metadata"] = metadata

    match content_type.partition(";")[0].strip().lower():
        case "application/octet-stream":
            await write(path, chunks)
        case "multipart/form-data":
            form = bodies.Form(content_type, chunks)
            while (filename := await form.next_file()) is not None:
                await write(path or filename, form.content())
            if not written:
                raise InvalidArgument("the form has no part named `file`")
        case _:
            raise InvalidArgument(
                "Content-Type must be application/octet-stream or multipart/form-data"
            )
    return JSONResponse(list(written.values()), headers=CROSS_ORIGIN)


async def download(sandbox: Sandbox, request: Request, send: Send) -> None:
    files = await Files.of(sandbox, request.query_params.get("username"))
    path = _path(request)
    wanted = _wanted_range(request)
    async with files.read(path, *(wanted or (0, None))) as file:
        status, headers = _describe(request, posixpath.basename(files.resolve(path)), file, wanted)
        if request.headers.get("if-match", "*") not in ("*", _etag(file)):
            refusal = rest_error(412, "the file has changed since its download began")
            return await refusal(request.scope, request.receive, send)
        if status == 416:
            refusal = rest_error(416, f"the range is outside the file, which has {file.size} bytes")
            refusal.headers["content-range"] = headers["content-range"]
            return await refusal(request.scope, request.receive, send)

        chunks = file.chunks
        if "content-length" in headers:
            chunks = _exactly(chunks, int(headers["content-length"]))
        elif "content-encoding" in headers:
            chunks = _gzip(chunks)
        has_body = status != 304 and request.method == "GET"
        # A file that opens but cannot be read can still be given a proper error.
        chunk = await anext(chunks, b"") if has_body else b""
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": raw})
        while chunk:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await anext(chunks, b"")
        return await send({"type": "http.response.body"})


def _wanted_range(request: Request) -> tuple[int, int | None] | None:
    """An offset, negative from the end, and a length.

    HTTP lets a server answer any Range with the whole file. That is done for several ranges, and
    for If-Range, since a time in whole seconds cannot show that the file is unchanged.
    """
    match = _RANGE.fullmatch(request.headers.get("range", ""))
    if not match or "if-range" in request.headers:
        return None
    first, last = match.groups()
    if not first:
        return (-int(last), int(last)) if last else None
    if not last:
        return int(first), None
    return (int(first), int(last) - int(first) + 1) if int(first) <= int(last) else None


def _describe(
    request: Request, name: str, file: Download, wanted: tuple[int, int | None] | None
) -> tuple[int, dict[str, str]]:
    media_type = _MEDIA_TYPES.get(posixpath.splitext(name)[1].lower(), "application/octet-stream")
    headers = {
        "content-type": f"{media_type}; charset=utf-8"
        if media_type.startswith("text/")
        else media_type,
        "content-disposition": f"inline; filename*=utf-8''{quote(name, safe='')}",
        "last-modified": formatdate(file.seconds, usegmt=True),
        "etag": _etag(file),
        "cache-control": "private, no-cache",
        "accept-ranges": "bytes",
        "vary": "Accept-Encoding",
        **CROSS_ORIGIN,
        **_INERT,
    }
    if _not_modified(request, file):
        return 304, headers
    if wanted:
        length = (
            file.size - file.offset
            if wanted[1] is None
            else min(wanted[1], file.size - file.offset)
        )
        if length <= 0:
            return 416, {"content-range": f"bytes */{file.size}"}
        span = f"bytes {file.offset}-{file.offset + length - 1}/{file.size}"
        return 206, headers | {"content-range": span, "content-length": str(length)}
    # HTTP libraries offer a list of encodings unasked, and gzip is far slower than a local network.
    # The SDKs' own gzip option sends the one word.
    if request.headers.get("accept-encoding") == "gzip":
        return 200, headers | {"content-encoding": "gzip"}
    if file.size > _UNTRUSTED_SIZE:
        headers["content-length"] = str(file.size)
    return 200, headers


def _etag(file: Download) -> str:
    return f'"{file.version}"'


def _not_modified(request: Request, file: Download) -> bool:
    try:
        return (
            file.seconds <= parsedate_to_datetime(request.headers["if-modified-since"]).timestamp()
        )
    except (KeyError, ValueError, OverflowError):
        return False


async def _exactly(chunks: AsyncIterator[bytes], length: int) -> AsyncIterator[bytes]:
    """The file may change size while it is read, but the length has been promised."""
    async for chunk in chunks:
        yield chunk[:length]
        if (length := length - len(chunk)) <= 0:
            return
    raise SandboxUnreachable("the file shrank while it was being read")


async def _gzip(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    deflater = zlib.compressobj(1, wbits=bodies.GZIP_WBITS)
    async for chunk in chunks:
        if output := await asyncio.to_thread(deflater.compress, chunk):
            yield output
    yield deflater.flush()
