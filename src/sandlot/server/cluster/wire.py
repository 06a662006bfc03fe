"""The connection between two nodes. It carries a request as the application sees it.

So HTTP/1.1, HTTP/2 and upgrades all pass alike, with their headers untouched. One request follows
another. Nodes of two versions meet during an upgrade, so frames may only be added.
"""

import asyncio
import json
import os
import ssl
import struct
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import NameOID

from sandlot.server.egress.streams import Stream

Headers = list[tuple[bytes, bytes]]

_HEADER = struct.Struct("<IB")
_MAX_FRAME = 1 << 20


class Frame(IntEnum):
    REQUEST = 1  # JSON. The first part of its body follows at once.
    BODY = 2  # either way
    LAST_BODY = 3
    WANTED = 4  # the rest of the request's body. Until this, the request can be sent elsewhere.
    RESPONSE = 5  # JSON
    TRAILERS = 6  # JSON
    TAKEN_OVER = 7  # the bodies that follow, both ways, are the client's connection itself
    DONE = 8
    NOT_HERE = 9  # in place of DONE, if nothing was done


def frame(kind: Frame, payload: bytes = b"") -> bytes:
    return _HEADER.pack(len(payload), kind) + payload


def json_frame(kind: Frame, value: object) -> bytes:
    return frame(kind, json.dumps(value, default=lambda each: each.decode("latin-1")).encode())


def body_frames(body: bytes, more: bool) -> bytes:
    starts = range(0, max(1, len(body)), _MAX_FRAME)
    kinds = (Frame.BODY if more or x != starts[-1] else Frame.LAST_BODY for x in starts)
    return b"".join(
        frame(kind, body[x : x + _MAX_FRAME]) for kind, x in zip(kinds, starts, strict=True)
    )


def headers_of(pairs: Any) -> Headers:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]


class Wire(Stream):
    def __init__(self) -> None:
        super().__init__()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._partial = bytearray()
        self._is_tunnel = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.lost.done():
            self.lost.set_result(None)

    def _next_frame(self) -> tuple[int, bytes] | None:
        if len(held := self._partial) < _HEADER.size:
            return None
        size, kind = _HEADER.unpack_from(held)
        if size > _MAX_FRAME:
            raise ConnectionError("another node sent too large a frame")
        if len(held) < (end := _HEADER.size + size):
            return None
        payload = bytes(held[_HEADER.size : end])
        del held[:end]
        return kind, payload

    async def receive(self) -> tuple[int, bytes]:
        """Raises OSError. If it is cancelled, nothing is lost."""
        while not (found := self._next_frame()):
            if not (data := await self.read()):
                raise ConnectionResetError("the other node hung up")
            self._partial += data
        return found

    def tunnel(self) -> None:
        """From here on it is a plain stream, of which each half can be closed, as TLS's cannot."""
        early = bytes(self._unread)
        self._unread.clear()
        self._hold(False)
        self.transport, self._is_tunnel = cast(asyncio.Transport, _Framing(self.transport)), True
        self.data_received(early)

    def data_received(self, data: bytes) -> None:
        if not self._is_tunnel:
            return super().data_received(data)
        self._partial += data
        while found := self._next_frame():
            super().data_received(found[1])
            if found[0] == Frame.LAST_BODY:
                self._hold(False)  # for the connection's own end
                super().eof_received()
        return None

    def eof_received(self) -> bool:
        if not self._is_tunnel:
            return super().eof_received()
        if not self.ended:
            self.reset()
        return False


class _Framing:
    """A transport whose bytes, and whose end, travel as a body's frames."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._has_ended = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if data:
            self._transport.write(body_frames(data, more=True))

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._transport.write(frame(Frame.LAST_BODY))

    def close(self) -> None:
        self.write_eof()
        self._transport.close()


def contexts(seed: bytes) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """For dialling, and for answering. Each end must have the key that the seed gives."""
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Sandlot node")])
    start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 9999))
    # Ed25519 signs without chance, so every node makes the very same certificate.
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    certificate = draft.sign(key, None).public_bytes(pem := serialization.Encoding.PEM)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    both = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with os.fdopen(os.memfd_create("node"), "wb") as file:  # ssl loads keys only from files
        file.write(certificate + secret)
        file.flush()
        for context in both:
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.load_verify_locations(cadata=certificate.decode())
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return both
