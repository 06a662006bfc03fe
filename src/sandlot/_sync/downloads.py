# Generated from _async/downloads.py by scripts/generate. Do not edit.
"""A file's content on its way from a sandbox or a volume."""

import zlib
from typing import Self

from sandlot._shared.call import Call
from sandlot._shared.http import Broken
from sandlot._sync.connection import Sender, retrying
from sandlot._sync.net.pool import Response
from sandlot.exceptions import SandboxException, SandlotException

_INFLATED_PIECE = 1 << 20


class FileStreamReader:
    """The pieces of a file. A broken download goes on where it was, unless the file has changed.

    Read it to its end, close it, or use it as a context manager.
    """

    def __init__(self, link: Sender, call: Call, target: str, gzip: bool) -> None:
        self._link = link
        self._call = call
        self._target = target
        self._gzip = gzip
        self._offset = self._repeated = 0
        self._version = ""
        self._response: Response | None = None
        self._inflater: zlib._Decompress | None = None
        self._closed = False

    def _open(self) -> Response:
        headers = {"accept-encoding": "gzip" if self._gzip else "identity"}
        if self._offset and not self._version:  # nothing would show that the file has changed
            raise self._call.error(
                self._call.refusal or SandboxException,
                "the download broke, and cannot go on where it was",
                code="aborted",
                hint="Read the file again.",
                status_code=412,
            )
        if self._offset:  # A range cannot be empty, so it includes the last byte that came.
            headers = {"range": f"bytes={self._offset - 1}-", "if-match": self._version}
        response = self._link.send(self._call, "GET", self._target, headers)
        self._repeated = 1 if response.status == 206 else self._offset
        self._version = self._version if self._offset else response.headers.get("etag", "")
        compressed = response.headers.get("content-encoding") == "gzip"
        self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS) if compressed else None
        self._response = response
        return response

    def _piece(self, response: Response) -> bytes:
        if (inflater := self._inflater) is None:
            return response.read(self._call.patience)
        data = inflater.unconsumed_tail
        try:
            while not (piece := inflater.decompress(data, _INFLATED_PIECE)):
                if not (data := response.read(self._call.patience)):
                    if inflater.eof:
                        break
                    raise Broken("its gzip stream was cut short")
        except zlib.error as error:
            raise Broken(f"its gzip stream is damaged: {error}") from error
        return piece

    def _next(self) -> bytes:
        if self._closed:
            return b""
        try:
            response = self._response or self._open()
            while (piece := self._piece(response)) and len(piece) <= self._repeated:
                self._repeated -= len(piece)
        except BaseException:
            self._hang_up()
            raise
        piece, self._repeated = piece[self._repeated :], 0
        self._offset += len(piece)
        return piece

    def _hang_up(self) -> None:
        response, self._response = self._response, None
        if response:
            response.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        self._call.healthy()
        self._call.progress()
        if not (piece := retrying(self._call, self._next)):
            self.close()
            raise StopIteration
        return piece

    def close(self) -> None:
        """Ends the download."""
        self._closed = True
        self._hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_stream(
    link: Sender, call: Call, target: str, gzip: bool, idle_timeout: float | None
) -> FileStreamReader:
    timeout = (
        call.timeout if idle_timeout is None else call.seconds(idle_timeout, "stream_idle_timeout")
    )
    reader = FileStreamReader(link, call, target, gzip)
    retrying(call, reader._open)
    call.timeout = timeout
    return reader


def read_whole(link: Sender, call: Call, target: str, gzip: bool) -> bytearray:
    """A file that changes while its download is broken is read again from its start."""
    restarts = call.config.retry_policy.retries
    while True:
        content = bytearray()
        try:
            for piece in FileStreamReader(link, call, target, gzip):
                content += piece
        except SandlotException as error:
            if error.status_code not in (412, 416) or (restarts := restarts - 1) < 0:
                raise
        else:
            return content
