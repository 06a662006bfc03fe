"""Where gRPC differs from Connect: its deadline, and how a call is refused."""

import math
import re
from urllib.parse import quote

from connectrpc.code import Code
from starlette.types import Scope, Send

from sandlot.server.errors import InvalidArgument

CONTENT_TYPES = (b"application/grpc", b"application/grpc+proto", b"application/grpc+json")
_STATUSES = {
    Code.INVALID_ARGUMENT: 3,
    Code.DEADLINE_EXCEEDED: 4,
    Code.NOT_FOUND: 5,
    Code.ALREADY_EXISTS: 6,
    Code.PERMISSION_DENIED: 7,
    Code.RESOURCE_EXHAUSTED: 8,
    Code.FAILED_PRECONDITION: 9,
    Code.OUT_OF_RANGE: 11,
    Code.UNIMPLEMENTED: 12,
    Code.INTERNAL: 13,
    Code.UNAVAILABLE: 14,
    Code.UNAUTHENTICATED: 16,
}
_TIMEOUT = re.compile(rb"([0-9]{1,8})([HMSmun])")
_NANOSECONDS = {b"H": 3600 * 10**9, b"M": 60 * 10**9, b"S": 10**9, b"m": 10**6, b"u": 1000, b"n": 1}
_MAX_TIMEOUT_MS = 10**10 - 1  # the most that Connect-Timeout-Ms can say


def is_call(scope: Scope) -> bool:
    """Over HTTP/1.1 there are no trailers, and so no gRPC, whatever the content type."""
    if scope["http_version"] != "2":
        return False
    content_type: bytes = dict(scope["headers"]).get(b"content-type", b"").lower()
    return re.match(rb"application/grpc($|[+; ])", content_type) is not None


def timeout_ms(header: bytes) -> int | None:
    if not (match := _TIMEOUT.fullmatch(header)):
        raise InvalidArgument("grpc-timeout must be at most 8 digits, and then H, M, S, m, u or n")
    return min(math.ceil(int(match[1]) * _NANOSECONDS[match[2]] / 10**6), _MAX_TIMEOUT_MS) or None


async def refuse(code: Code, message: str, mark: str, send: Send) -> None:
    """By `mark`, a client knows this port for its server's before it sends a token there."""
    headers = [(b"content-type", b"application/grpc"), (b"sandlot-mark", mark.encode())]
    trailers = [
        (b"grpc-status", b"%d" % _STATUSES[code]),
        (b"grpc-message", quote(message).encode()),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers, "trailers": True})
    await send({"type": "http.response.body"})
    await send({"type": "http.response.trailers", "headers": trailers})
