"""What is kept about the past. Times are microseconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class EventType(StrEnum):
    SANDBOX_CREATED = "sandbox.created"
    SANDBOX_UPDATED = "sandbox.updated"
    SANDBOX_PAUSED = "sandbox.paused"
    SANDBOX_RESUMED = "sandbox.resumed"
    SANDBOX_ROLLED_BACK = "sandbox.rolled_back"
    SANDBOX_ENDED = "sandbox.ended"
    SNAPSHOT_CREATED = "snapshot.created"
    SNAPSHOT_DELETED = "snapshot.deleted"
    BUILD_STARTED = "build.started"
    BUILD_SUCCEEDED = "build.succeeded"
    BUILD_FAILED = "build.failed"
    TEMPLATE_UPDATED = "template.updated"
    TEMPLATE_DELETED = "template.deleted"
    VOLUME_CREATED = "volume.created"
    VOLUME_DELETED = "volume.deleted"
    SECRET_CREATED = "secret.created"
    SECRET_UPDATED = "secret.updated"
    SECRET_DELETED = "secret.deleted"
    WEBHOOK_CREATED = "webhook.created"
    WEBHOOK_DELETED = "webhook.deleted"
    TEAM_CREATED = "team.created"
    TEAM_UPDATED = "team.updated"
    TEAM_DELETED = "team.deleted"
    KEY_CREATED = "key.created"
    KEY_REVOKED = "key.revoked"
    HISTORY_PRUNED = "history.pruned"


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    time: int
    type: str
    team_id: str | None  # None for what concerns the server itself
    subject: str  # the id of what it happened to
    key_id: str | None
    request_id: str | None
    data: Mapping[str, Any]


class Notice(NamedTuple):
    """That an event has been added."""

    team_id: str | None
    type: str
    subject: str


@dataclass(frozen=True, slots=True)
class EventFilter:
    team_id: str | None  # None for all
    types: tuple[str, ...] = ()  # none for all
    subject: str | None = None


@dataclass(frozen=True, slots=True)
class Webhook:
    id: str
    team_id: str
    sealed_url: bytes = field(repr=False)
    types: tuple[str, ...]
    all_teams: bool
    created_at: int
    cursor: int  # the last event that it is done with
    idempotency_key: str | None
    key_id: str | None = None  # of the API key that made it


class EndKind(StrEnum):
    KILLED = "killed"
    TIMEOUT = "timeout"
    EXPIRED = "expired"
    LOST = "lost"
    DIED = "died"


@dataclass(frozen=True, slots=True)
class EndedSandbox:
    id: str
    team_id: str
    template_id: str
    template_name: str
    build_id: str
    cpus: int
    memory_mb: int
    started_at: int
    ended_at: int
    kind: str
    reason: str
    run_time: int
    cpu_ns: int
    peak_memory: int
    transcript: bool
    metadata: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class HistoryFilter:
    team_id: str
    metadata: Mapping[str, str]
    template: str | None = None
    ended_after: int | None = None
    ended_before: int | None = None


@dataclass(frozen=True, slots=True)
class Total:
    value: str | None
    sandboxes: int
    run_time: int
    cpu_ns: int
    peak_memory: int


@dataclass(frozen=True, slots=True)
class TranscriptEntry:
    id: int
    time: int
    kind: str
    data: Mapping[str, Any]
