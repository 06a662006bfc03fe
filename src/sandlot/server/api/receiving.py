"""Reading a request's body, and working only for as long as its client stays."""

import asyncio
from collections.abc import Awaitable

from starlette.types import Receive, Scope

from sandlot.server.errors import DeadlineExceeded, TooLarge
from sandlot.server.proxy.client import CLOSED

MAX_BODY_BYTES = 1 << 20  # of a request to the control plane
_BODY_SECONDS = 60


async def read_body(receive: Receive, max_bytes: int) -> bytes | None:
    """None if the client went away."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message["body"]
                if len(body) > max_bytes:
                    raise TooLarge(f"the request's body is larger than {max_bytes >> 20} MiB")
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        raise DeadlineExceeded(
            f"the request's body took over {_BODY_SECONDS} s to arrive"
        ) from None
    return None


async def while_connected(scope: Scope, work: Awaitable[None]) -> None:
    """The work is cancelled if the client leaves."""
    closed: asyncio.Future[None] = scope[CLOSED]
    working = True

    def cancel(_closed: object) -> None:
        if working:  # the call may have been queued just before the work ended
            presence.reschedule(0)

    try:
        async with asyncio.timeout(None) as presence:
            closed.add_done_callback(cancel)
            await work
    except Exception:
        if not closed.done():  # whatever its leaving caused, there is nobody to tell
            raise
    finally:
        working = False
        closed.remove_done_callback(cancel)
