"""gRPC by hand, for a client that stalls, resets or is malformed."""

import json
import socket
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.events

from tests.integration.raw import frame, route


@dataclass
class Reply:
    body: bytearray = field(default_factory=bytearray)
    trailers: dict | None = None
    reset: int | None = None

    @property
    def status(self):
        return int(self.trailers["grpc-status"]), unquote(self.trailers.get("grpc-message", ""))

    @property
    def messages(self):
        found, at = [], 0
        while at < len(self.body):
            end = at + 5 + int.from_bytes(self.body[at + 1 : at + 5])
            found.append(json.loads(self.body[at + 5 : end]))
            at = end
        return found


class Channel:
    def __init__(self, port, headers):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.replies = defaultdict(Reply)
        self.stalled = set()  # streams whose windows are not opened again
        self._headers = {"content-type": "application/grpc+json", "te": "trailers"} | headers

    def close(self):
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def begin(self, method, headers=None):
        stream = self.h2.get_next_available_stream_id()
        line = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": route(method)}
        self.h2.send_headers(stream, [*(line | self._headers | (headers or {})).items()])
        return stream

    def start(self, method, request, headers=None):
        stream = self.begin(method, headers)
        self.send(stream, request if isinstance(request, bytes) else frame(request))
        return stream

    def send(self, stream, data, *, end=True):
        """Stops early if the server resets the stream."""
        rest = memoryview(data)
        while rest and self.replies[stream].reset is None:
            if size := min(self.h2.local_flow_control_window(stream), 16384):
                self.h2.send_data(stream, bytes(rest[:size]))
                rest = rest[size:]
            else:
                assert self.read()
        if end and self.replies[stream].reset is None:
            self.h2.end_stream(stream)
        self.flush()

    def read(self):
        """False once the server has closed the connection."""
        self.flush()
        data = self.socket.recv(1 << 18)
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.DataReceived):
                self.replies[event.stream_id].body += event.data
                if event.stream_id not in self.stalled:
                    self.h2.acknowledge_received_data(len(event.data), event.stream_id)
            elif isinstance(event, h2.events.TrailersReceived):
                self.replies[event.stream_id].trailers = dict(event.headers)
            elif isinstance(event, h2.events.StreamReset):
                self.replies[event.stream_id].reset = event.error_code
        return bool(data)

    def wait(self, stream, until=lambda reply: reply.trailers or reply.reset is not None):
        while not until(self.replies[stream]):
            assert self.read()
        return self.replies[stream]

    def call(self, method, request, headers=None):
        return self.wait(self.start(method, request, headers))
