"""Teams, their keys and their limits. Times are microseconds since the epoch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sandlot.server.isolation import Isolation

DEFAULT_TEAM = "default"


@dataclass(frozen=True, slots=True)
class Limits:
    """What is None is not limited."""

    sandboxes: int | None = None
    cpus: int | None = None
    memory_mb: int | None = None
    disk_mb: int | None = None
    lifetime: int | None = None  # seconds of running without a pause
    requests_per_minute: int | None = None


class Share(NamedTuple):
    """Of a team's limits."""

    sandboxes: int = 0
    cpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0


@dataclass(frozen=True, slots=True)
class Team:
    id: str  # which is its name
    created_at: int
    limits: Limits = Limits()
    transcripts: bool = False  # of all its sandboxes, whatever they ask for
    isolation: Isolation = Isolation.CONTAINER  # the least that its sandboxes and builds have


@dataclass(frozen=True, slots=True)
class ApiKey:
    id: str
    team_id: str
    digest: str = field(repr=False)
    created_at: int
    name: str = ""
    admin: bool = False
    ending: str = ""  # its last characters, by which its owner can tell it
    used_at: int | None = None
