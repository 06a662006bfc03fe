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
from typing import Any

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
    TAKEN_OVER = 7  # the bytes that follow, both ways, are the client's connection itself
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

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.lost.done():
            self.lost.set_result(None)

    async def receive(self) -> tuple[int, bytes]:
        """Raises OSError. If it is cancelled, nothing is lost."""
        held = self._partial
        while True:
            if len(held) >= _HEADER.size:
                size, kind = _HEADER.unpack_from(held)
                if size > _MAX_FRAME:
                    raise ConnectionError("another node sent too large a frame")
                if len(held) >= (end := _HEADER.size + size):
                    payload = bytes(held[_HEADER.size : end])
                    del held[:end]
                    return kind, payload
            if not (data := await self.read()):
                raise ConnectionResetError("the other node hung up")
            held += data

    def stop_framing(self) -> None:
        self.unread(bytes(self._partial))
        self._partial.clear()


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
