# Generated from _async/net/http2.py by scripts/generate. Do not edit.
"""An HTTP/2 connection, for gRPC.

It carries one call at a time. Streams that shared it would share its flow control too, and a
command whose output nobody reads would hold up the others.
"""

from collections.abc import Iterator, Mapping

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from sandlot._shared.http import Broken, Route
from sandlot._sync.net.http1 import Patience
from sandlot._sync.net.stream import Stream

_WINDOW = 4 << 20


class Http2:
    def __init__(self, stream: Stream, route: Route) -> None:
        self.stream = stream
        self.status = 0
        self.headers: dict[str, str] = {}  # trailers are added as they come
        self.complete = self.reusable = False
        self._route = route
        self._id = 0
        self._body: list[bytes] = []
        self._h2 = H2Connection(H2Configuration(header_encoding="latin-1"))
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
        self._h2.increment_flow_control_window(_WINDOW)

    def _flush(self, patience: Patience) -> None:
        if data := self._h2.data_to_send():
            self.stream.write(data, patience())

    def _turn(self, patience: Patience) -> None:
        self._flush(patience)
        if not (data := self.stream.read(patience())):
            raise Broken("it hung up")
        for event in self._h2.receive_data(bytes(data)):
            match event:
                case events.ResponseReceived() | events.TrailersReceived():
                    self.headers.update((str(name), str(value)) for name, value in event.headers)
                    status = self.headers.get(":status", "")
                    self.status = int(status) if status.isdecimal() and len(status) == 3 else 502
                case events.DataReceived():
                    self._body.append(event.data)
                    self._h2.acknowledge_received_data(event.flow_controlled_length, self._id)
                case events.StreamEnded():
                    self.complete = self.reusable = True
                case events.StreamReset() | events.ConnectionTerminated():
                    self.reusable = False
                    if not self.complete:
                        raise Broken("it reset the stream")

    def exchange(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | Iterator[bytes],
        patience: Patience,
    ) -> None:
        assert isinstance(body, bytes)
        h2, route, rest = self._h2, self._route, memoryview(body)
        self.status, self.headers, self.complete, self.reusable = 0, {}, False, False
        head = {":method": method, ":scheme": route.scheme, ":authority": route.authority}
        try:
            self._id = h2.get_next_available_stream_id()
            h2.send_headers(self._id, [*head.items(), (":path", target), *headers.items()])
            while rest and not self.complete:
                if size := min(h2.local_flow_control_window(self._id), h2.max_outbound_frame_size):
                    h2.send_data(self._id, rest[:size], end_stream=size >= len(rest))
                    rest = rest[size:]
                else:
                    self._turn(patience)
            while not self.status:
                self._turn(patience)
        except H2Error as error:
            raise Broken(f"HTTP/2 failed: {error!r}") from error
        self.reusable &= not rest

    def read(self, patience: Patience) -> bytes:
        try:
            while not (any(self._body) or self.complete):
                self._turn(patience)
        except H2Error as error:
            raise Broken(f"HTTP/2 failed: {error!r}") from error
        data, self._body = b"".join(self._body), []
        return data
