"""What the two services share, over Connect and gRPC: headers, codecs, limits and errors."""

import base64
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from connectrpc.code import Code
from connectrpc.codec import Codec, proto_binary_codec, proto_json_codec
from connectrpc.errors import ConnectError
from connectrpc.server import ConnectASGIApplication
from protobuf import Oneof
from pydantic_core import from_json
from starlette.types import Message, Receive, Scope, Send

from sandlot._gen.process_pb import SendInputRequest, StreamInputRequest
from sandlot.server.api import grpc
from sandlot.server.api.errors import to_connect
from sandlot.server.errors import InvalidArgument, NotFound, SandlotError
from sandlot.server.sandboxes import inputs
from sandlot.server.sandboxes.pacing import Pace
from sandlot.server.sandboxes.sandbox import Sandbox

MAX_MESSAGE_BYTES = 16 << 20
# Input is one field. A message with millions of them would hold up the event loop.
_INPUT_MESSAGES = (SendInputRequest, StreamInputRequest)
_MAX_WITHOUT_INPUT = 2 << 20
_DEFAULT_KEEPALIVE = 90
_UNARY_TYPES = (b"application/json", b"application/proto")
_STREAM_TYPES = (b"application/connect+json", b"application/connect+proto")
_ENVELOPE = 5
_SAFE_NESTING = 200


@dataclass(frozen=True, slots=True)
class Call:
    """What a request's headers say."""

    sandbox: Sandbox
    user: str | None
    timeout_ms: int | None
    keepalive: int
    key: int  # 0 for none

    def pace(self) -> Pace:
        timeout = math.inf if self.timeout_ms is None else self.timeout_ms / 1000
        return Pace(self.keepalive, time.monotonic() + timeout)


current: ContextVar[Call] = ContextVar("call")
# mypy cannot match a field's name against the union of literals that a message asks for.
oneof: Callable[[str, object], Any] = Oneof


async def serve(
    service: ConnectASGIApplication[Any],
    sandbox: Sandbox,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    headers = dict(scope["headers"])
    content_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    is_grpc = grpc.is_call(scope)
    if content_type in grpc.CONTENT_TYPES and not is_grpc:
        raise InvalidArgument("gRPC needs HTTP/2, which only the server's grpc_port speaks")
    if content_type in _STREAM_TYPES + grpc.CONTENT_TYPES:
        receive = _whole_frames(receive)
    elif content_type in _UNARY_TYPES:
        receive = _bounded(receive)
    else:
        allowed = b", ".join(
            grpc.CONTENT_TYPES if is_grpc else _UNARY_TYPES + _STREAM_TYPES
        ).decode()
        raise InvalidArgument(f"Content-Type must be one of {allowed}")
    for name in (b"content-encoding", b"connect-content-encoding", b"grpc-encoding"):
        if headers.get(name, b"identity") != b"identity":
            raise InvalidArgument("RPC messages cannot be compressed")
    current.set(
        Call(
            sandbox,
            _user(headers.get(b"authorization")),
            _timeout_ms(headers),
            _number(headers, "Keepalive-Ping-Interval") or _DEFAULT_KEEPALIVE,
            inputs.call_key(headers.get(b"idempotency-key")),
        )
    )

    async def send_with_reasons(message: Message) -> None:
        """connectrpc answers these with an empty body."""
        if message.get("status") in (404, 405, 415) and not _is_json(message):
            route = f"{scope['method']} {scope['path'][:200]}"
            if message["status"] == 415:
                raise InvalidArgument(f"{route} does not take {content_type.decode()}")
            raise NotFound(f"there is no RPC {route}")
        await send(message)

    # It needs no other header, and fails on one that is not UTF-8.
    trimmed = {**scope, "headers": [(b"content-type", content_type)]}
    await service(cast(Any, trimmed), cast(Any, receive), cast(Any, send_with_reasons))


def _is_json(start: Message) -> bool:
    return (b"content-type", b"application/json") in start["headers"]


def _user(authorization: bytes | None) -> str | None:
    scheme, _, credentials = (authorization or b"").partition(b" ")
    if scheme.lower() != b"basic":
        return None
    try:
        return base64.b64decode(credentials, validate=True).decode().partition(":")[0] or None
    except ValueError:
        raise InvalidArgument("Authorization must be Basic, with a user's name in base64") from None


def _timeout_ms(headers: dict[bytes, bytes]) -> int | None:
    if b"grpc-timeout" in headers:
        return grpc.timeout_ms(headers[b"grpc-timeout"])
    return _number(headers, "Connect-Timeout-Ms")


def _number(headers: dict[bytes, bytes], name: str) -> int | None:
    value = headers.get(name.lower().encode())
    if value is None:
        return None
    if not value.isdigit() or len(value) > 10:
        raise InvalidArgument(f"{name} must be a whole number of at most 10 digits")
    return int(value) or None


def _bounded(receive: Receive) -> Receive:
    """connectrpc would answer resource_exhausted, which clients take to mean "try again"."""
    size = 0

    async def checked() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > MAX_MESSAGE_BYTES:
            limit = MAX_MESSAGE_BYTES >> 20
            raise ConnectError(Code.INVALID_ARGUMENT, f"a message cannot exceed {limit} MiB")
        return message

    return checked


def _whole_frames(receive: Receive) -> Receive:
    """connectrpc passes over a last frame that is cut short, and over unknown flags."""
    envelope, remaining, frames = b"", 0, 0

    async def checked() -> Message:
        nonlocal envelope, remaining, frames
        message = await receive()
        if message["type"] != "http.request":
            return message
        rest = memoryview(message["body"])
        while rest:
            if remaining:
                rest, remaining = rest[remaining:], max(0, remaining - len(rest))
                continue
            envelope, rest = (
                envelope + rest[: _ENVELOPE - len(envelope)],
                rest[_ENVELOPE - len(envelope) :],
            )
            if len(envelope) == _ENVELOPE:
                flags, remaining = envelope[0], int.from_bytes(envelope[1:])
                if flags or remaining > MAX_MESSAGE_BYTES:
                    raise ConnectError(
                        Code.INVALID_ARGUMENT,
                        "a frame is a zero byte, a 4-byte length of at most "
                        f"{MAX_MESSAGE_BYTES >> 20} MiB, and a message",
                    )
                envelope, frames = b"", frames + 1
        if not message["more_body"] and (envelope or remaining or not frames):
            raise ConnectError(Code.INVALID_ARGUMENT, "the request ends without a whole frame")
        return message

    return checked


class _Codec:
    """connectrpc would report a message that does not parse as the server's own failure."""

    def __init__(self, codec: Codec[Any, Any]) -> None:
        self.name = codec.name
        self.encode = codec.encode
        self._decode = codec.decode

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Any:
        if len(data) > _MAX_WITHOUT_INPUT and message_class not in _INPUT_MESSAGES:
            limit = _MAX_WITHOUT_INPUT >> 20
            raise ConnectError(Code.INVALID_ARGUMENT, f"this message cannot exceed {limit} MiB")
        try:
            # protobuf's JSON parser overflows the stack on deep nesting. This one refuses it.
            if self.name() == "json" and data.count(b"[") + data.count(b"{") > _SAFE_NESTING:
                from_json(data)
            return self._decode(data, message_class)
        except Exception as error:
            problem = ascii(str(error)[:200])
            raise ConnectError(Code.INVALID_ARGUMENT, f"malformed message: {problem}") from error


class _TranslateErrors:
    async def intercept_unary(
        self, call_next: Callable[[Any, Any], Awaitable[Any]], request: Any, ctx: Any
    ) -> Any:
        try:
            return await call_next(request, ctx)
        except SandlotError as error:
            raise to_connect(error) from error

    intercept_client_stream = intercept_unary

    async def intercept_server_stream(
        self, call_next: Callable[[Any, Any], AsyncGenerator[Any]], request: Any, ctx: Any
    ) -> AsyncIterator[Any]:
        try:
            async with aclosing(call_next(request, ctx)) as responses:
                async for response in responses:
                    yield response
        except SandlotError as error:
            raise to_connect(error) from error


OPTIONS: dict[str, Any] = {
    "codecs": [_Codec(proto_json_codec()), _Codec(proto_binary_codec())],
    "compressions": [],
    "interceptors": [_TranslateErrors()],
    "read_max_bytes": MAX_MESSAGE_BYTES,
}
