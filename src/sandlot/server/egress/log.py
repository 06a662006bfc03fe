"""What a sandbox has tried to reach, and what came of it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from sandlot.server.egress.streams import Stream
from sandlot.server.model import now

MAX_ENTRIES = 1000

Verdict = Literal["allowed", "denied", "failed"]


@dataclass(slots=True)
class Entry:
    protocol: str  # "tcp", "udp", or "dns" for a lookup
    name: str | None
    address: str | None = None
    port: int | None = None
    verdict: Verdict = "allowed"
    reason: str | None = None
    time: int = field(default_factory=now)
    open: bool = False
    _sent: int = 0
    _received: int = 0
    _guest: Stream | None = None
    _remote: Stream | None = None

    def count_sent(self, guest: Stream) -> None:
        self._guest = guest

    def count_received(self, remote: Stream) -> None:
        """An intercepted connection can have several, one after another."""
        self._received, self._remote = self.received, remote

    @property
    def sent(self) -> int:
        return self._sent + (self._guest.received if self._guest else 0)

    @property
    def received(self) -> int:
        return self._received + (self._remote.received if self._remote else 0)

    def judge(self, verdict: Verdict, reason: str) -> None:
        self.verdict, self.reason = verdict, reason

    def close(self) -> None:
        self._sent, self._received = self.sent, self.received
        self._guest = self._remote = None
        self.open = False


class Log:
    def __init__(self, on_add: Callable[[Entry], None] | None = None) -> None:
        self.entries: deque[Entry] = deque(maxlen=MAX_ENTRIES)
        self._on_add = on_add

    def add(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        if self._on_add:
            self._on_add(entry)
        return entry


class Denied(Exception):
    """The policy, or the operator's, forbids it. The message says which."""


class Failed(Exception):
    """It is allowed, but did not work."""
