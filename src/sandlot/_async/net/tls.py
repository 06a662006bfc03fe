"""TLS over any stream, so that it also works inside a proxy's tunnel."""

import os
import ssl
from functools import cache
from typing import Self

from sandlot._async.native.backend import run_blocking
from sandlot._async.net.stream import AsyncStream
from sandlot._shared.http import Broken, Refused


@cache
def _context(protocol: str, *_trust: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols([protocol])
    return context


class AsyncTls:
    def __init__(self, below: AsyncStream, context: ssl.SSLContext, host: str) -> None:
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    @classmethod
    async def start(
        cls, below: AsyncStream, host: str, protocol: str, timeout: float | None
    ) -> Self:
        trust = map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))
        self = cls(below, await run_blocking(_context, protocol, *trust), host)
        while not self._shake_hands():
            await self._flush(timeout)
            self._take(await below.read(timeout))
        await self._flush(timeout)
        return self

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"its certificate is not trusted: {error.verify_message}",
                "To trust a private certificate authority, name its file in SSL_CERT_FILE.",
            ) from error
        except ssl.SSLEOFError as error:
            raise Broken("it hung up during the TLS handshake") from error
        except ssl.SSLError as error:
            hint = "Sandlot's `port` speaks plain HTTP; https needs its `tls_port`, or a proxy."
            raise Refused(f"the TLS handshake failed: {error.reason}", hint) from error
        return True

    def _take(self, data: bytes | memoryview) -> None:
        if data:
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    async def _flush(self, timeout: float | None) -> None:
        if self._outgoing.pending:
            await self._below.write(self._outgoing.read(), timeout)

    def _decrypted(self) -> bytes | None:
        records = []
        try:
            while record := self._tls.read(16 << 10):
                records.append(record)
        except ssl.SSLWantReadError:
            return b"".join(records) or None
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            pass  # HTTP's own framing shows whether the message is whole
        except ssl.SSLError as error:
            raise Broken(f"TLS failed: {error.reason}") from error
        return b"".join(records)

    async def read(self, timeout: float | None) -> bytes:
        while (data := self._decrypted()) is None:
            self._take(await self._below.read(timeout))
        return data

    def read_now(self) -> bytes | None:
        while (data := self._decrypted()) is None and (more := self._below.read_now()) is not None:
            self._take(more)
        return data

    async def write(self, data: bytes | memoryview, timeout: float | None) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            raise Broken(f"TLS failed: {error.reason}") from error
        await self._flush(timeout)

    def close(self) -> None:
        self._below.close()
