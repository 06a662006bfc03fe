# Generated from _async/link.py by scripts/generate. Do not edit.
"""The way to one sandbox: its credentials, and binary RPC by gRPC or by Connect."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote

from sandlot._shared import failures
from sandlot._shared.call import Busy, Call
from sandlot._shared.config import ConnectionConfig
from sandlot._shared.http import Broken, Route, Stalled, basic
from sandlot._sync.connection import MAX_REPLY, retrying, send
from sandlot._sync.net.pool import Response, request
from sandlot.exceptions import NotFoundException, SandlotException

M = TypeVar("M")

_ENVELOPE = 5
_END_OF_STREAM = 2
_PROBE_SECONDS = 1.5
_BLOCKED_SECONDS = 300
_GRPC = {"content-type": "application/grpc", "te": "trailers"}
_GRPC_CODES = dict(
    enumerate(
        """ok canceled unknown invalid_argument deadline_exceeded not_found already_exists
        permission_denied resource_exhausted failed_precondition aborted out_of_range unimplemented
        internal unavailable data_loss unauthenticated""".split()  # noqa: SIM905
    )
)


class Grpc(NamedTuple):
    """A server's gRPC listener, and the mark by which it is known."""

    route: Route
    mark: str


# For each that has been tried: whether it worked, and when.
_verdicts: dict[Grpc, tuple[bool, float]] = {}


def _is_grpc(response: Response) -> bool:
    kind = response.headers.get("content-type", "")
    return response.status == 200 and kind.startswith("application/grpc")


def _decode(call: Call, kind: Callable[[bytes], M], data: bytes) -> M:
    try:
        return kind(data)
    except ValueError as error:
        raise failures.stranger(call, f"a reply cannot be decoded: {error}") from error


class Messages(Generic[M]):
    """The replies of one try of a streaming call, or of any gRPC call."""

    def __init__(
        self, call: Call, response: Response, kind: Callable[[bytes], M], grpc: Grpc | None
    ) -> None:
        self._call = call
        self._grpc = grpc
        self._response = response
        self._kind = kind
        self._buffer, self._at = b"", 0
        self.close = response.close

    def _fill(self, size: int) -> bool:
        pieces = [self._buffer[self._at :]]
        have = len(pieces[0])
        try:
            while have < size and (piece := self._response.read(self._call.patience)):
                pieces.append(piece)
                have += len(piece)
        except Broken:
            if self._grpc:
                _verdicts.pop(self._grpc, None)  # the next try probes it again
            raise
        self._buffer, self._at = b"".join(pieces), 0
        return have >= size

    def receive(self) -> M | None:
        """None once the stream has ended well."""
        if len(self._buffer) - self._at < _ENVELOPE and not self._fill(_ENVELOPE):
            status = self._response.headers.get("grpc-status", "")
            if self._buffer or not status.isdecimal():
                raise Broken("its stream ended early")
            message = unquote(self._response.headers.get("grpc-message", ""))
            self._conclude(_GRPC_CODES.get(int(status[:3]), "unknown"), message)
            return None
        flags = self._buffer[self._at]
        size = _ENVELOPE + int.from_bytes(self._buffer[self._at + 1 : self._at + _ENVELOPE])
        if size > MAX_REPLY or (len(self._buffer) - self._at < size and not self._fill(size)):
            raise Broken("its stream ended inside a message")
        data = self._buffer[self._at + _ENVELOPE : self._at + size]
        self._at += size
        if not flags & _END_OF_STREAM:
            return _decode(self._call, self._kind, data)
        try:
            error = json.loads(data).get("error") or {"code": "ok"}
            code, message = str(error["code"]), str(error.get("message", ""))
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            raise Broken("its stream ended badly") from problem
        self._conclude(code, message)
        self._fill(1)  # which frees the connection for another call
        return None

    def _conclude(self, code: str, message: str) -> None:
        if code != "ok":
            self.close()
            raise failures.from_code(self._call, code, message or code)


class Link:
    def __init__(
        self,
        config: ConnectionConfig,
        sandbox_id: str,
        token: str,
        grpc_port: int | None,
        grpc_mark: str,
    ) -> None:
        self.config = config
        self.sandbox_id = sandbox_id
        self.token = token
        self._route = route = config._sandbox_route
        self._headers = config.sandbox_headers | {
            "e2b-sandbox-id": sandbox_id,
            "e2b-sandbox-port": str(config.envd_port),
            "x-access-token": token,
        }
        self._grpc = None
        if grpc_port and config.http_version == "2" and not (route.proxy or route.prefix):
            # The scheme is kept, so that a token meant for TLS is never sent in the clear.
            self._grpc = Grpc(route._replace(port=grpc_port, grpc=True), grpc_mark)
        self.keepalive = max(1, int(config.retry_policy.stall_timeout / 3))
        self.signs_of_life = 0
        self.on_resume: list[Callable[[], None]] = []  # each is called once, in any thread

    def seen_running(self) -> None:
        """Tells the handles that a pause has stopped. They do not poll, as it may last months."""
        self.signs_of_life += 1
        with suppress(IndexError):  # another thread took the last
            while self.on_resume:
                self.on_resume.pop()()

    def _headers_of(self, call: Call) -> dict[str, str]:
        headers = {**self._headers, "idempotency-key": call.key}
        return headers if call.wakes else {**headers, "sandlot-wake": "false"}

    def call(
        self,
        operation: str,
        request_timeout: float | None = None,
        missing: type[SandlotException] = NotFoundException,
    ) -> Call:
        return Call(self.config, operation, self.sandbox_id, request_timeout, missing)

    def send(
        self,
        call: Call,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | Iterator[bytes] = b"",
    ) -> Response:
        """One try of a plain HTTP request."""
        headers = {**self._headers_of(call), **headers}
        response = send(call, self._route, method, target, headers, body)
        if call.wakes:
            self.seen_running()
        return response

    def _grpc_gets_through(self, grpc: Grpc, call: Call) -> bool:
        route = grpc.route
        works, when = _verdicts.get(grpc, (False, None))
        if works or (when is not None and time.monotonic() - when < _BLOCKED_SECONDS):
            return works

        def patience() -> float:
            return min(_PROBE_SECONDS, (call.timeout or _PROBE_SECONDS * 4) / 4)

        try:  # It carries no token. Behind a tunnel, the port may be some other server's.
            probe = request(route, "POST", "/process.Process/List", _GRPC, bytes(5), patience)
            probe.read_all(patience, 1 << 20)
            works = (
                probe.headers.get("sandlot-mark") == grpc.mark and "grpc-status" in probe.headers
            )
        except Broken:
            works = False
        _verdicts[grpc] = works, time.monotonic()
        if not works and (logger := self.config.logger):
            logger.info("gRPC does not get through to %s; using Connect", route.address)
        return works

    def _try_grpc(
        self, call: Call, path: str, headers: Mapping[str, str], data: bytes, timeout: float | None
    ) -> Response | None:
        """None if Connect is to be used. The call's key makes it safe to send both."""
        if (grpc := self._grpc) is None or not self._grpc_gets_through(grpc, call):
            return None
        headers = {**self._headers_of(call), **headers, **_GRPC}
        if timeout is not None:  # at most 8 digits
            milliseconds = max(1, round(timeout * 1000))
            limit = f"{milliseconds}m" if milliseconds < 10**8 else f"{round(timeout)}S"
            headers["grpc-timeout"] = limit
        try:
            response = send(call, grpc.route, "POST", path, headers, _framed(data))
            if _is_grpc(response):
                if call.wakes:
                    self.seen_running()
                return response
            response.close()
        except Stalled:  # which may be the sandbox's doing, so the next try probes it again
            _verdicts.pop(grpc, None)
            raise
        except (Broken, Busy, SandlotException):  # the server itself never refuses by a status
            pass
        _verdicts[grpc] = False, time.monotonic()
        return None

    def open(
        self,
        call: Call,
        path: str,
        data: bytes,
        reply: Callable[[bytes], M],
        user: str | None = None,
        timeout: float | None = None,
    ) -> Messages[M]:
        """One try of a call that streams its replies. The server keeps the `timeout`."""
        headers = {**_as_user(call, user), "keepalive-ping-interval": str(self.keepalive)}
        response = self._try_grpc(call, path, headers, data, timeout)
        if response is None:
            headers["content-type"] = "application/connect+proto"
            if timeout is not None:
                headers["connect-timeout-ms"] = str(max(1, round(timeout * 1000)))
            response = self.send(call, "POST", path, headers, _framed(data))
            require_type(call, response, headers["content-type"])
        return Messages(call, response, reply, self._grpc if call.route.grpc else None)

    def unary(
        self,
        call: Call,
        path: str,
        data: bytes,
        reply: Callable[[bytes], M],
        user: str | None = None,
    ) -> M:
        def once() -> M:
            if response := self._try_grpc(call, path, _as_user(call, user), data, None):
                messages = Messages(call, response, reply, self._grpc)
                message = messages.receive()
                if message is None or messages.receive() is not None:
                    raise Broken("it did not give exactly one reply")
                return message
            headers = {**_as_user(call, user), "content-type": "application/proto"}
            response = self.send(call, "POST", path, headers, data)
            require_type(call, response, headers["content-type"])
            return _decode(call, reply, response.read_all(call.patience, MAX_REPLY))

        return retrying(call, once)


def require_type(call: Call, response: Response, wanted: str) -> None:
    if response.headers.get("content-type") != wanted:
        response.close()
        raise failures.stranger(call, f"{call.route.authority} did not answer as Sandlot does")


def _as_user(call: Call, user: str | None) -> dict[str, str]:
    if user and not (isinstance(user, str) and user.isprintable() and ":" not in user):
        raise call.invalid(f"{user!r} is not a user's name")
    return {"authorization": basic(user)} if user else {}


def _framed(data: bytes) -> bytes:
    return b"\0" + len(data).to_bytes(4) + data
