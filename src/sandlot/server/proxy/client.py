"""What the proxy needs of a client's connection, beyond what ASGI offers."""

from asyncio import Future
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from sandlot.server.egress.streams import Stream

# In each request's scope: a future that is done once the connection has gone. ASGI itself reports
# that only to someone who is reading, and `send` never fails.
CLOSED = "sandlot.closed"
CLIENT = "sandlot.client"  # its key in the scope of each HTTP/1.1 request


@dataclass(frozen=True, slots=True)
class Client:
    offer: bytes | None  # the request's Upgrade header, if it may be accepted
    closed: Future[None]
    cut: Callable[[], None]
    take_over: Callable[[], AbstractContextManager[Stream]]
    """In place of a response. The connection is closed afterwards."""
