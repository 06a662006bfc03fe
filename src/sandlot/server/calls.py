"""Which request the present work is for. Tasks and transactions inherit it."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Call:
    request_id: str
    team_id: str | None = None
    key_id: str | None = None  # once it has shown an API key
    sandbox_id: str | None = None


CALL: ContextVar[Call | None] = ContextVar("call", default=None)
