# Generated from _async/connection.py by scripts/generate. Do not edit.
"""What every call goes through: finding the server, sending, and trying again."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from sandlot._local import SetupError
from sandlot._shared import failures
from sandlot._shared.call import Busy, Call, answered
from sandlot._shared.config import ApiParams, ConnectionConfig
from sandlot._shared.discovery import NotRunning
from sandlot._shared.http import Broken, Route
from sandlot._sync.native.backend import run_blocking, sleep
from sandlot._sync.net.pool import Response, request
from sandlot._sync.net.stream import Stream
from sandlot.exceptions import ConfigurationException, SandlotException

MAX_REPLY = 256 << 20
_MAX_REFUSAL = 1 << 20

T = TypeVar("T")


class Sender(Protocol):
    """The way to a sandbox or to a volume, which adds its credentials."""

    def send(
        self,
        call: Call,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | Iterator[bytes] = b"",
    ) -> Response: ...


def configure(opts: ApiParams, operation: str, sandbox_id: str | None) -> ConnectionConfig:
    """Starts the local server if that is the one to use, it is not running, and this is root."""
    try:
        try:
            return ConnectionConfig(**opts)
        except ConfigurationException as error:
            if not isinstance(error.__cause__, NotRunning) or os.geteuid() != 0:
                raise
            folder = error.__cause__.folder
        from sandlot import _launcher  # only for Linux

        try:
            run_blocking(_launcher.start, folder)
        except SetupError as error:
            raise ConfigurationException(str(error), hint=error.hint) from None
        return ConnectionConfig(**opts)
    except SandlotException as error:
        error.operation, error.sandbox_id = operation, sandbox_id
        raise error from None


def retrying(call: Call, once: Callable[[], T]) -> T:
    while True:
        try:
            return once()
        except (Broken, Busy) as problem:
            delay = call.delay_after(problem)
        sleep(delay)


def send(
    call: Call,
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | Iterator[bytes] = b"",
    on_stream: Callable[[Stream], None] | None = None,
) -> Response:
    """One try. Any status but success is raised."""
    call.route, began = route, time.monotonic()
    response = request(route, method, target, headers, body, call.patience, on_stream)
    answered.add(route)
    if logger := call.config.logger:
        took, path = (time.monotonic() - began) * 1000, target.partition("?")[0]
        protocol = "gRPC" if route.grpc else method
        logger.debug(
            "%s: %s %s: %d in %.1f ms", call.operation, protocol, path, response.status, took
        )
    if response.status >= 300:
        refusal = response.read_all(call.patience, _MAX_REFUSAL)
        raise failures.from_response(call, response.status, response.headers, refusal)
    return response


def read_json(call: Call, response: Response, parse: Callable[[Any], T]) -> T:
    body = response.read_all(call.patience, MAX_REPLY)
    try:
        return parse(None if response.status == 204 else json.loads(body))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        message = f"{call.route.authority} did not answer as a Sandlot server does"
        raise failures.stranger(call, message) from error


def given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def as_json(call: Call, fields: Mapping[str, object]) -> bytes:
    try:
        return json.dumps(fields, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise call.invalid(f"an argument cannot be sent: {error}") from None


def no_result(reply: object) -> None:
    pass


def control(
    call: Call,
    method: str,
    target: str,
    parse: Callable[[Any], T],
    body: Mapping[str, object] | bytes | None = None,
    on_headers: Callable[[Mapping[str, str]], None] | None = None,
    headers: Mapping[str, str] | None = None,
) -> T:
    """A call to the control plane. Fields of `body` that are None are left out; bytes are JSON."""
    config, content = call.config, b""
    headers = {**config.headers, **(headers or {})}
    headers |= {"x-api-key": config.api_key, "idempotency-key": call.key}
    if body is not None:
        headers["content-type"] = "application/json"
        content = body if isinstance(body, bytes) else as_json(call, given(body))

    def once() -> T:
        response = send(call, config._api_route, method, target, headers, content)
        result = read_json(call, response, parse)
        if on_headers:
            on_headers(response.headers)
        return result

    return retrying(call, once)
