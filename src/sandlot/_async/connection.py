"""What every call goes through: finding the server, sending, and trying again."""

import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar

from sandlot._async.native.backend import run_blocking, sleep
from sandlot._async.net.pool import AsyncResponse, request
from sandlot._async.net.stream import AsyncStream
from sandlot._local import SetupError
from sandlot._shared import failures
from sandlot._shared.call import Busy, Call, answered
from sandlot._shared.config import ApiParams, ConnectionConfig
from sandlot._shared.discovery import NotRunning
from sandlot._shared.http import Broken, Route
from sandlot.exceptions import ConfigurationException, SandlotException

MAX_REPLY = 256 << 20
_MAX_REFUSAL = 1 << 20

T = TypeVar("T")


class AsyncSender(Protocol):
    """The way to a sandbox or to a volume, which adds its credentials."""

    async def send(
        self,
        call: Call,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes] = b"",
    ) -> AsyncResponse: ...


async def configure(opts: ApiParams, operation: str, sandbox_id: str | None) -> ConnectionConfig:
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
            await run_blocking(_launcher.start, folder)
        except SetupError as error:
            raise ConfigurationException(str(error), hint=error.hint) from None
        return ConnectionConfig(**opts)
    except SandlotException as error:
        error.operation, error.sandbox_id = operation, sandbox_id
        raise error from None


async def retrying(call: Call, once: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await once()
        except (Broken, Busy) as problem:
            delay = call.delay_after(problem)
        await sleep(delay)


async def send(
    call: Call,
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes | AsyncIterator[bytes] = b"",
    on_stream: Callable[[AsyncStream], None] | None = None,
) -> AsyncResponse:
    """One try. Any status but success is raised."""
    call.route, began = route, time.monotonic()
    response = await request(route, method, target, headers, body, call.patience, on_stream)
    answered.add(route)
    if logger := call.config.logger:
        took, path = (time.monotonic() - began) * 1000, target.partition("?")[0]
        protocol = "gRPC" if route.grpc else method
        logger.debug(
            "%s: %s %s: %d in %.1f ms", call.operation, protocol, path, response.status, took
        )
    if response.status >= 300:
        refusal = await response.read_all(call.patience, _MAX_REFUSAL)
        raise failures.from_response(call, response.status, response.headers, refusal)
    return response


async def read_json(call: Call, response: AsyncResponse, parse: Callable[[Any], T]) -> T:
    body = await response.read_all(call.patience, MAX_REPLY)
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


async def control(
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

    async def once() -> T:
        response = await send(call, config._api_route, method, target, headers, content)
        result = await read_json(call, response, parse)
        if on_headers:
            on_headers(response.headers)
        return result

    return await retrying(call, once)
