"""Streaming decoders for upload bodies. Each holds little memory, whatever it is fed."""

import asyncio
import re
import zlib
from collections import deque
from collections.abc import AsyncIterator
from enum import Enum, auto

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from sandlot.server.errors import InvalidArgument

GZIP_WBITS = 16 + zlib.MAX_WBITS
_INFLATED_CHUNK = 256 << 10
_MAX_PART_HEADER = 16 << 10
# How browsers and httpx write these in a file name (HTML's form submission algorithm).
_NAME_ESCAPES = {b"%22": b'"', b"%0A": b"\n", b"%0D": b"\r"}
# Browsers leave a backslash unescaped, even before the closing quote.
_PARAMETER = re.compile(rb';\s*(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*\\?)"|([^;\s]*))')


async def gunzip(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(GZIP_WBITS)
    try:
        async for chunk in chunks:
            pending, more = chunk, bool(chunk)
            while more:
                if inflater.eof:  # a gzip stream may have several members
                    inflater = zlib.decompressobj(GZIP_WBITS)
                output = inflater.decompress(pending, _INFLATED_CHUNK)
                pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                more = bool(pending) or (len(output) == _INFLATED_CHUNK and not inflater.eof)
                yield output
                await asyncio.sleep(0)
    except zlib.error as error:
        raise InvalidArgument(f"the body is not valid gzip: {error}") from error
    if not inflater.eof:
        raise InvalidArgument("the gzip body is cut short")


def _parameters(header: bytes) -> dict[bytes, bytes]:
    """python-multipart would cut short a file name that looks like a Windows path."""
    return {
        name.lower(): re.sub(rb'\\([\\"])', rb"\1", quoted) or bare
        for name, quoted, bare in _PARAMETER.findall(header)
    }


class _Mark(Enum):
    PART_END = auto()
    FORM_END = auto()


class Form:
    """A multipart/form-data body. Call `next_file`, read `content` to its end, and repeat."""

    def __init__(self, content_type: str, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._events: deque[dict[bytes, bytes] | bytes | _Mark] = deque()
        self._headers: list[list[bytes]] = []
        try:
            self._parser = MultipartParser(
                parse_options_header(content_type)[1][b"boundary"],
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_begin": lambda: self._headers.append([b"", b""]),
                    "on_header_field": lambda data, start, end: self._add(0, data[start:end]),
                    "on_header_value": lambda data, start, end: self._add(1, data[start:end]),
                    "on_headers_finished": self._begin_content,
                    "on_part_data": lambda data, start, end: self._events.append(data[start:end]),
                    "on_part_end": lambda: self._events.append(_Mark.PART_END),
                    "on_end": lambda: self._events.append(_Mark.FORM_END),
                },
                max_header_size=_MAX_PART_HEADER,
            )
        except (KeyError, FormParserError) as error:
            raise InvalidArgument("multipart/form-data needs a valid boundary") from error

    def _add(self, half: int, text: bytes) -> None:
        self._headers[-1][half] += text

    def _begin_content(self) -> None:
        values = {name.lower(): value for name, value in self._headers}
        self._events.append(_parameters(values.get(b"content-disposition", b"")))

    async def _next(self) -> dict[bytes, bytes] | bytes | _Mark:
        while not self._events:
            if (chunk := await anext(self._chunks, None)) is None:
                raise InvalidArgument("the multipart body is cut short")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise InvalidArgument(f"the multipart body is malformed: {error}") from error
        return self._events.popleft()

    async def next_file(self) -> str | None:
        """The file name of the next part called `file`, or None at the end."""
        while (event := await self._next()) is not _Mark.FORM_END:
            if isinstance(event, dict) and event.get(b"name") == b"file":
                name = event.get(b"filename", b"")
                for escape, character in _NAME_ESCAPES.items():
                    name = name.replace(escape, character)
                try:
                    return name.decode()
                except UnicodeDecodeError:
                    raise InvalidArgument("a file's name must be UTF-8") from None
        return None

    async def content(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(), bytes):
            yield event
