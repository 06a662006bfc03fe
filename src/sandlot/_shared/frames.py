"""A forwarded TCP connection, inside an upgraded HTTP one.

Each frame is a 4-byte length and that many bytes. An empty frame ends its direction, since neither
TLS nor proxies carry a half-close. A connection that closes without one was reset.
"""

PROTOCOL = "sandlot-tcp"
PATH = "/sandlot/v1/forward/"  # and the port
MAX_BYTES = 256 << 10
END = bytes(4)


def frame(data: bytes) -> bytes:
    return len(data).to_bytes(len(END)) + data


class Decoder:
    def __init__(self) -> None:
        self.ended = False
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> bytes:
        """The content of the frames that are now whole. Raises ValueError."""
        self._buffer += data
        pieces = []
        while len(self._buffer) >= len(END):
            size = int.from_bytes(self._buffer[: len(END)])
            if self.ended or size > MAX_BYTES:
                raise ValueError("a frame is too large, or follows the last")
            if len(self._buffer) < len(END) + size:
                break
            pieces.append(self._buffer[len(END) : len(END) + size])
            del self._buffer[: len(END) + size]
            self.ended = size == 0
        return b"".join(pieces)
