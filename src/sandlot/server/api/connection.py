"""uvicorn's HTTP connection, with the limits that it lacks."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from sandlot.server.api.errors import rest_error

# In each request's scope: a future that is done once the connection has gone. ASGI itself reports
# that only to someone who is reading, and `send` never fails.
CLOSED = "sandlot.closed"
MAX_HEAD_BYTES = 64 << 10
HEAD_SECONDS = 60
# Longer than the clients' 300 s, so that they never reuse a connection just as it is closed.
IDLE_SECONDS = 620
_SHUTDOWN_SECONDS = 1


def bad_request(message: str) -> bytes:
    """A whole HTTP/1.1 response, after which the connection must be closed."""
    response = rest_error(400, message)
    headers = [*response.raw_headers, (b"connection", b"close")]
    head = STATUS_LINE[400] + b"".join(b"%s: %s\r\n" % header for header in headers)
    return head + b"\r\n" + response.body


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffered = 0  # bytes since the parser last handed anything on
        self._closed: asyncio.Future[None] = self.loop.create_future()
        self._in_head = True
        self._head_timer: asyncio.TimerHandle | None = None

    def _time_head(self) -> None:
        if self._in_head and self._head_timer is None:
            self._head_timer = self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_timing(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timing()
        self._closed.set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._buffered += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("the request is not valid HTTP/1.1")
        if self._buffered > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's headers exceed {MAX_HEAD_BYTES >> 10} KiB")
        self._time_head()

    def _parse(self, data: bytes) -> None:
        """The parser skips the body of a request that offers an upgrade, as `curl --http2` and
        Java do unasked. The offer is declined by parsing the request again without it."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                lines = [b"%s %s HTTP/%s" % (method, self.url, version.encode())]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that `_parse` will offer again."""
        return True

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()
        cast(dict[str, Any], self.scope)[CLOSED] = self._closed

    def on_headers_complete(self) -> None:
        self._buffered, self._in_head = 0, False
        self._stop_timing()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        # uvicorn copies each piece into a bytearray and out again. Appending to empty bytes, and
        # taking bytes of bytes, both copy nothing, which saves a quarter of an upload's cost.
        if not self.cycle.body:
            self.cycle.body = cast(bytearray, b"")
        elif isinstance(cast(object, self.cycle.body), bytes):
            self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        self.transport.write(bad_request(msg))
        self.transport.close()

    def shutdown(self) -> None:
        """A stream is cut, not ended, so that its client cannot take it for complete."""
        super().shutdown()
        self.loop.call_later(_SHUTDOWN_SECONDS, self.transport.abort)
