"""An HTTP/1.1 connection."""

from collections.abc import AsyncIterator, Callable, Mapping

import httptools

from sandlot._async.net.stream import AsyncStream
from sandlot._shared.http import Broken, Route, Stalled

Patience = Callable[[], float | None]

_PIECE = 1 << 20  # each must be taken within the patience
_MAX_HEAD = 1 << 20


class AsyncHttp1:
    def __init__(self, stream: AsyncStream, route: Route) -> None:
        self.stream = stream
        self._parser = httptools.HttpResponseParser(self)
        self._prefix = route.prefix
        self._always = {"host": route.authority}
        if route.proxy and route.forwarded:
            self._prefix = f"http://{route.authority}{route.prefix}"
            # Some proxies hang up after each answer without saying so.
            self._always |= {"connection": "close", **route.proxy.headers()}
        self._keeps = not route.forwarded
        self._begin()

    def _begin(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.complete = self.reusable = False
        self._body: list[bytes] = []
        self._head_bytes = 0
        self._sent = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        if self.status:
            in_step = self._sent and not self.complete
            self.reusable = in_step and self._keeps and self._parser.should_keep_alive()
            self.complete = True

    def _feed(self, data: bytes | memoryview) -> None:
        if not data:
            if not self.status or self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise Broken("it hung up")
            self.complete = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise Broken("its answer is not HTTP/1.1") from error
        self._head_bytes += len(data)
        if not self.status and self._head_bytes > _MAX_HEAD:
            raise Broken("its answer's headers are too long")

    def _answered(self) -> bool:
        if (data := self.stream.read_now()) is not None:
            self._feed(data)
        return self.status != 0

    async def exchange(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes],
        patience: Patience,
    ) -> None:
        """Sends a request, and waits for the answer's status and headers."""
        self._begin()
        lines = [f"{method} {self._prefix}{target} HTTP/1.1"]
        lines += map(": ".join, {**headers, **self._always}.items())
        try:
            if not isinstance(body, bytes):
                await self._send_chunked("\r\n".join(lines).encode(), body, patience)
            else:
                if body or method != "GET":
                    lines.append(f"content-length: {len(body)}")
                await self._write("\r\n".join([*lines, "", ""]).encode() + body, patience)
                self._sent = True
        except Broken as error:
            # A proxy that refuses a large body hangs up without reading it.
            if isinstance(error, Stalled) or not self._answered():
                raise
        while not self.status:
            self._feed(await self.stream.read(patience()))

    async def _write(self, data: bytes, patience: Patience) -> None:
        for start in range(0, len(data), _PIECE):
            await self.stream.write(memoryview(data)[start : start + _PIECE], patience())

    async def _send_chunked(
        self, head: bytes, body: AsyncIterator[bytes], patience: Patience
    ) -> None:
        await self._write(head + b"\r\ntransfer-encoding: chunked\r\n\r\n", patience)
        ending = b""  # of the chunk before, which is sent as it is to save a copy
        async for chunk in body:
            if self._answered():
                return
            if chunk:
                await self._write(b"%s%x\r\n" % (ending, len(chunk)), patience)
                await self._write(chunk, patience)
                ending = b"\r\n"
        await self._write(ending + b"0\r\n\r\n", patience)
        self._sent = True

    async def read(self, patience: Patience) -> bytes:
        """The next piece of the answer's body; empty at its end."""
        while not (self._body or self.complete):
            self._feed(await self.stream.read(patience()))
        data, self._body = b"".join(self._body), []
        return data
