"""uvicorn's HTTP connection, with the limits and the upgrades that it lacks."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from sandlot.server.api.errors import rest_error
from sandlot.server.egress.streams import Stream
from sandlot.server.proxy.client import CLIENT, CLOSED, Client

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


def _acceptable_offer(headers: dict[bytes, bytes]) -> bytes | None:
    """After h2c, a client's requests would reach the guest unread, credentials and all."""
    offer = headers.get(b"upgrade", b"")
    has_body = b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"
    return None if has_body or b"h2" in offer.lower() else offer or None


class Connection(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffered = 0  # bytes since the parser last handed anything on
        self._closed: asyncio.Future[None] = self.loop.create_future()
        self._in_head = True
        self._head_timer: asyncio.TimerHandle | None = None
        self._offer: bytes | None = None  # of the request that is being parsed again
        self._held: bytes | None = None  # what has followed an offer that is not yet answered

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
        if self._closed.done():
            return
        self._stop_timing()
        self._closed.set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._held is not None:
            return self._hold(data)
        self._buffered += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("the request is not valid HTTP/1.1")
        if self._buffered > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's headers exceed {MAX_HEAD_BYTES >> 10} KiB")
        return self._time_head()

    def _hold(self, data: bytes) -> None:
        self._held = (self._held or b"") + data
        if len(self._held) > MAX_HEAD_BYTES:
            self.flow.pause_reading()

    def _parse(self, data: bytes) -> None:
        """The parser skips the body of a request that offers an upgrade, as `curl --http2` and
        Java do unasked. So the request is parsed again without the offer, which then stands only
        if a route takes the connection over."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                lines = [b"%s %s HTTP/%s" % (method, self.url, version.encode())]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                head, rest = b"\r\n".join([*lines, b"", b""]), data[upgrade.args[0] :]
            self.parser = httptools.HttpRequestParser(self)
            self._offer = _acceptable_offer(dict(self.headers))
            if self._offer:
                self.parser.feed_data(head)
                return self._hold(rest)
            data = head + rest

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._held is not None and self.cycle.response_complete:
            held, self._held = self._held, None
            if held and not self.transport.is_closing():
                self.data_received(held)

    @contextmanager
    def _take_over(self) -> Iterator[Stream]:
        """uvicorn still counts the connection as its own, so that `shutdown` cuts it."""
        stream = Stream()
        stream.connection_made(self.transport)
        if self.transport.is_closing():
            stream.connection_lost(None)
        else:
            stream.unread(self._held or b"")
            if self.flow.write_paused:
                stream.pause_writing()
            self.transport.set_protocol(stream)
            self.flow.resume_reading()
        try:
            yield stream
        finally:
            stream.reset()
            self.connection_lost(None)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that `_parse` will offer again."""
        return True

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()
        client = Client(self._offer, self._closed, self.transport.abort, self._take_over)
        cast(dict[str, Any], self.scope).update({CLOSED: self._closed, CLIENT: client})
        self._offer = None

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
