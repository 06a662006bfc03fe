"""The values that cross layers. Times are microseconds since the epoch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

MIB = 1 << 20
SECOND = 1_000_000


def now() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True, slots=True)
class Size:
    cpus: int
    memory_mb: int


@dataclass(frozen=True, slots=True)
class Build:
    """One version of a template: all that a sandbox starts from."""

    id: str
    template_id: str
    template_name: str
    layers: tuple[str, ...]  # digests, lowest first
    env: Mapping[str, str]
    user: str
    workdir: str | None


class State(StrEnum):
    RUNNING = "running"
    ENDING = "ending"  # its end is decided, and its host resources may remain
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class SandboxRecord:
    id: str
    team_id: str
    node: str
    generation: int
    state: State
    build: Build
    agent: str  # digest of the agent's binary
    size: Size
    disk_mb: int
    started_at: int
    end_at: int
    env: Mapping[str, str] = field(repr=False)
    metadata: Mapping[str, str]
    allow_internet: bool | None
    idempotency_key: str | None
    request_digest: str | None
    end_reason: str | None = None
    sealed_network: bytes | None = field(default=None, repr=False)  # None for the default
    trust: str | None = None  # digest of the layer above its template's


@dataclass(frozen=True, slots=True)
class SecretRecord:
    id: str
    team_id: str
    name: str
    version: int
    sealed: bytes = field(repr=False)
    metadata: Mapping[str, str]
    randomized: bool
    created_at: int
    updated_at: int
    recent_keys: list[str]  # the idempotency keys of its last writes


@dataclass(frozen=True, slots=True)
class VolumeRecord:
    id: str
    team_id: str
    name: str
    size_mb: int
    created_at: int
    idempotency_key: str | None


@dataclass(frozen=True, slots=True)
class SandboxQuery:
    team_id: str
    states: frozenset[str]
    metadata: Mapping[str, str]
    template: str | None = None
    started_after: int | None = None
    ascending: bool = False
    after: tuple[int, str] | None = None  # start time and id of the last one on the previous page
    limit: int | None = None


class ChangeKind(StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    DELETED = "deleted"


class FileType(StrEnum):
    FILE = "file"
    DIR = "dir"
    SYMLINK = "symlink"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str  # bytes that are not UTF-8 are held as surrogates
    kind: ChangeKind
    type: FileType  # what it is now, or what it was if it is deleted


@dataclass(frozen=True, slots=True)
class LogEntry:
    time: int
    level: str
    message: str
