# Generated from _async/uploads.py by scripts/generate. Do not edit.
"""Files' content on its way to a sandbox or a volume."""

import os
import zlib
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from sandlot._shared.call import Busy, Call
from sandlot._shared.encoding import as_bytes
from sandlot._shared.entries import FileType, WriteInfo
from sandlot._shared.http import Broken
from sandlot._sync.connection import read_json, retrying
from sandlot._sync.link import Link
from sandlot._sync.native.backend import iterate_blocking, run_blocking

PIECE = 1 << 20  # content under this size goes in one request

T = TypeVar("T")


def _written(reply: Any) -> list[WriteInfo]:
    return [
        WriteInfo(each["name"], FileType.FILE, each["path"], metadata=each.get("metadata"))
        for each in reply
    ]


def _reads(file: Any) -> Iterator[bytes]:
    while piece := file.read(PIECE):
        yield piece


class _Source:
    def __init__(self, call: Call, data: Any) -> None:
        self._call = call
        self._data: Any = as_bytes(call, data) if isinstance(data, str | memoryview) else data
        self._is_file = hasattr(data, "read") and not iscoroutinefunction(data.read)
        is_pieces = isinstance(data, Iterable)
        if not (self._is_file or is_pieces) or isinstance(data, Mapping | set):
            raise call.invalid(
                f"data must be str, bytes, a file, or pieces of bytes, not {type(data).__name__}"
            )
        self._start = None
        with suppress(AttributeError, OSError):
            self._start = data.tell() if self._is_file and data.seekable() else None

    def rewind(self) -> bool:
        if self._start is not None:
            self._data.seek(self._start)
        return self._start is not None or isinstance(self._data, bytes | bytearray | list | tuple)

    def pieces(self) -> Iterator[bytes]:
        data = self._data
        if isinstance(data, bytes | bytearray):
            for start in range(0, len(data), PIECE):
                yield bytes(data[start : start + PIECE])
            return
        if self._is_file or not isinstance(data, Iterable):
            data = iterate_blocking(_reads(data) if self._is_file else iter(data))
        for piece in data:
            yield as_bytes(self._call, piece)


def _compressed(pieces: Iterator[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    for piece in pieces:
        yield run_blocking(deflater.compress, piece)
    yield deflater.flush()


def _post(
    link: Link,
    call: Call,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Iterator[bytes],
) -> list[WriteInfo]:
    return read_json(call, link.send(call, "POST", target, headers, body), _written)


def upload(
    link: Link, call: Call, target: str, headers: Mapping[str, str], data: Any, gzip: bool
) -> list[WriteInfo]:
    headers = {**headers, "content-type": "application/octet-stream"}
    if gzip:
        headers["content-encoding"] = "gzip"
    return deliver(call, partial(_post, link, call, target, headers), data, gzip)


def deliver(
    call: Call,
    send: Callable[[bytes | Iterator[bytes]], T],
    data: Any,
    gzip: bool = False,
) -> T:
    """`send` makes one try, with the body that it is given."""
    source = _Source(call, data)

    def content() -> Iterator[bytes]:
        return _compressed(source.pieces()) if gzip else source.pieces()

    rest, head = content(), bytearray()
    for piece in rest:
        head += piece
        if len(head) >= PIECE:
            break
    if len(head) < PIECE:
        call.progress()
        return retrying(call, lambda: send(bytes(head)))

    past_head = False

    def body() -> Iterator[bytes]:
        nonlocal past_head
        call.progress()
        yield bytes(head)
        past_head = True
        for piece in rest:
            call.progress()
            yield piece
        call.progress()

    def once() -> T:
        nonlocal rest
        try:
            return send(body())
        except (Broken, Busy) as problem:
            if past_head:
                if not source.rewind():
                    error = call.final(problem)
                    error.hint = "An iterator cannot be sent twice. Pass a file to have it retried."
                    raise error from None
                rest = content()
                head.clear()
            raise

    call.progress()
    return retrying(call, once)


def fits_in_form(path: str) -> bool:
    """The server unescapes a form's file names, so one that looks escaped travels alone."""
    return (
        isinstance(path, str) and path.isprintable() and path != "" and not set(path) & set('%"\\')
    )


def upload_form(
    link: Link,
    call: Call,
    target: str,
    headers: Mapping[str, str],
    files: Iterable[tuple[str, bytes]],
) -> list[WriteInfo]:
    boundary, parts = os.urandom(16).hex(), []
    for path, content in files:
        disposition = f'Content-Disposition: form-data; name="file"; filename="{path}"'
        parts += [f"--{boundary}\r\n{disposition}\r\n\r\n".encode(), content, b"\r\n"]
    body = b"".join([*parts, f"--{boundary}--\r\n".encode()])
    headers = {**headers, "content-type": f"multipart/form-data; boundary={boundary}"}
    return retrying(call, lambda: _post(link, call, target, headers, body))
