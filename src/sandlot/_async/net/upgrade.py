"""Turning a new HTTP/1.1 connection over to another protocol."""

from collections.abc import Mapping

import httptools

from sandlot._async.net.dial import dial
from sandlot._async.net.stream import AsyncStream
from sandlot._shared import failures
from sandlot._shared.call import Call
from sandlot._shared.http import Broken

_MAX_ANSWER = 1 << 20


class _Answer:
    def __init__(self) -> None:
        self.body = b""
        self.complete = False

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


async def upgrade(
    call: Call, target: str, headers: Mapping[str, str], protocol: str
) -> tuple[AsyncStream, bytes]:
    """One try. Returns the connection, and what has already been read of the new protocol."""
    call.route = route = call.config._sandbox_route
    fields = {**headers, "host": route.authority, "connection": "upgrade", "upgrade": protocol}
    lines = [f"GET {route.prefix}{target} HTTP/1.1", *map(": ".join, fields.items()), "", ""]
    # A proxy that reads the request would drop the upgrade.
    stream = await dial(route, call.patience(), tunnel=True)
    try:
        await stream.write("\r\n".join(lines).encode(), call.patience())
        return stream, await _switched(call, stream)
    except BaseException:
        stream.close()
        raise


async def _switched(call: Call, stream: AsyncStream) -> bytes:
    answer, size = _Answer(), 0
    parser = httptools.HttpResponseParser(answer)
    while not answer.complete:
        data = await stream.read(call.patience())
        if not data or (size := size + len(data)) > _MAX_ANSWER:
            raise Broken("it gave no proper answer")
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as switch:
            return bytes(data[switch.args[0] :])
        except httptools.HttpParserError as error:
            raise Broken("its answer is not HTTP/1.1") from error
    raise failures.from_response(call, parser.get_status_code(), {}, answer.body)
