"""The way to one path in a volume, for one call."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

from sandlot._async.connection import read_json, retrying, send
from sandlot._async.net.pool import AsyncResponse
from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.volumes import VolumeApiParams, VolumeConnectionConfig
from sandlot.exceptions import SandlotException, VolumeException, VolumePathNotFoundException

T = TypeVar("T")

_HINTS = {
    "no_space": "Remove some files, or make another volume with a larger `size_mb`.",
    "unauthenticated": "Get the volume again with `Volume.connect`, which fetches its token.",
}


class AsyncVolumeLink:
    def __init__(self, name: str, volume_id: str, path: str, opts: VolumeApiParams) -> None:
        operation = f"Volume.{name}"
        try:
            config = VolumeConnectionConfig(**opts)
        except SandlotException as error:
            error.operation = operation
            raise
        self.call = Call(config, operation, missing=VolumePathNotFoundException)
        self.call.refusal, self.call.hints = VolumeException, _HINTS
        if not isinstance(path, str):
            raise self.call.invalid(f"a path must be a string, not a {type(path).__name__}")
        self._headers = config._content_headers
        self._volume_id = volume_id
        self._path = path

    def target(self, resource: str, **parameters: object) -> str:
        try:
            query = http.query(path=self._path, **parameters)
            return f"/volumecontent/{http.segment(self._volume_id)}/{resource}{query}"
        except UnicodeEncodeError:
            raise self.call.invalid("a path must be valid Unicode") from None

    async def send(
        self,
        call: Call,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes] = b"",
    ) -> AsyncResponse:
        """One try."""
        headers = {**self._headers, **headers}
        return await send(call, call.config._api_route, method, target, headers, body)

    async def ask(
        self, method: str, target: str, parse: Callable[[Any], T], body: bytes = b""
    ) -> T:
        """With retries. `body` is JSON."""
        call, headers = self.call, {"content-type": "application/json"} if body else {}

        async def once() -> T:
            response = await self.send(call, method, target, headers, body)
            return await read_json(call, response, parse)

        return await retrying(call, once)
