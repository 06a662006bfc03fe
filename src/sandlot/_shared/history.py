"""What the SDK takes and returns about ended sandboxes and transcripts."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from sandlot._shared.call import Call
from sandlot._shared.sandboxes import metadata_filter, moment, spelled


@dataclass
class HistoryQuery:
    """A sandbox counts if it matches all that is given. A time without a zone is local."""

    metadata: dict[str, str] | None = None
    template: str | None = None
    ended_after: datetime | None = None
    ended_before: datetime | None = None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def checked_name(call: Call, value: str | None, name: str) -> str | None:
    """The server takes an empty filter for none, and would answer with everything."""
    if value is None or (_is_text(value) and value):
        return value
    raise call.invalid(f"{name} must be a string, and not an empty one")


def checked_time(call: Call, time: datetime, name: str) -> str | None:
    if isinstance(time, datetime):
        with suppress(ValueError, OverflowError, OSError):  # local time ends short of the extremes
            return spelled(time)
    raise call.invalid(f"{name} must be a datetime, in the years 2 to 9998")


def filters(call: Call, query: HistoryQuery | None) -> dict[str, str | None]:
    if query is None:
        return {}
    if not isinstance(query, HistoryQuery):
        raise call.invalid("query must be a HistoryQuery")
    labels, after, before = query.metadata or {}, query.ended_after, query.ended_before
    if not (isinstance(labels, Mapping) and all(map(_is_text, [*labels, *labels.values()]))):
        raise call.invalid("metadata must be a dict of strings")
    return {
        "metadata": metadata_filter(labels),
        "template": checked_name(call, query.template, "template"),
        "endedAfter": None if after is None else checked_time(call, after, "ended_after"),
        "endedBefore": None if before is None else checked_time(call, before, "ended_before"),
    }


@dataclass
class EndedSandbox:
    sandbox_id: str
    template_id: str
    name: str
    """The template's name."""
    build_id: str
    cpu_count: int
    memory_mb: int
    metadata: dict[str, str]
    started_at: datetime
    ended_at: datetime
    end_kind: Literal["killed", "timeout", "expired", "died", "lost"]
    end_reason: str
    has_transcript: bool
    run_seconds: float
    """Without its pauses."""
    cpu_seconds: float
    peak_memory_bytes: int
    """With the files that the kernel had cached."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            sandbox_id=data["sandboxID"],
            template_id=data["templateID"],
            name=data["alias"],
            build_id=data["buildID"],
            cpu_count=data["cpuCount"],
            memory_mb=data["memoryMB"],
            metadata=data["metadata"],
            started_at=datetime.fromisoformat(data["startedAt"]),
            ended_at=datetime.fromisoformat(data["endedAt"]),
            end_kind=data["endKind"],
            end_reason=data["endReason"],
            has_transcript=data["hasTranscript"],
            run_seconds=data["runSeconds"],
            cpu_seconds=data["cpuSeconds"],
            peak_memory_bytes=data["peakMemoryBytes"],
        )


@dataclass
class HistoryTotal:
    value: str | None
    """Of the key of the metadata. None for the sandboxes that lack it."""
    sandboxes: int
    run_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    """The highest of any one."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            value=data["value"],
            sandboxes=data["sandboxes"],
            run_seconds=data["runSeconds"],
            cpu_seconds=data["cpuSeconds"],
            peak_memory_bytes=data["peakMemoryBytes"],
        )


@dataclass
class TranscriptCommand:
    kind: Literal["command"]
    timestamp: datetime
    argv: list[str]
    """A command that was given as a string is the last of a shell's arguments."""
    truncated: bool
    cwd: str | None
    user: str | None
    terminal: bool
    pid: int | None
    error: str | None
    """Why it could not be started."""
    exit_code: int | None
    """None until it has ended. -1 if a signal ended it."""
    status: str | None
    ended_at: datetime | None


@dataclass
class TranscriptCell:
    kind: Literal["cell"]
    timestamp: datetime
    language: str
    code: str
    truncated: bool


@dataclass
class TranscriptEgress:
    kind: Literal["egress"]
    timestamp: datetime
    protocol: str
    name: str | None
    """The guest chose this text."""
    address: str | None
    port: int | None
    verdict: Literal["allowed", "denied", "failed"]
    reason: str | None
    bytes_sent: int
    bytes_received: int


@dataclass
class TranscriptCut:
    kind: Literal["cut"]
    timestamp: datetime
    of: Literal["command", "cell", "egress"]
    """There was no room for more of this kind."""


TranscriptEntry = TranscriptCommand | TranscriptCell | TranscriptEgress | TranscriptCut


def parse_entry(data: dict[str, Any]) -> TranscriptEntry:
    kind, time = data["kind"], datetime.fromisoformat(data["timestamp"])
    if kind == "command":
        return TranscriptCommand(
            kind,
            time,
            argv=data["argv"],
            truncated=data["truncated"],
            cwd=data["cwd"],
            user=data["user"],
            terminal=data["terminal"],
            pid=data["pid"],
            error=data["error"],
            exit_code=data["exitCode"],
            status=data["status"],
            ended_at=moment(data["endedAt"]),
        )
    if kind == "cell":
        return TranscriptCell(kind, time, data["language"], data["code"], data["truncated"])
    if kind == "egress":
        return TranscriptEgress(
            kind,
            time,
            protocol=data["protocol"],
            name=data["name"],
            address=data["address"],
            port=data["port"],
            verdict=data["verdict"],
            reason=data["reason"],
            bytes_sent=data["bytesSent"],
            bytes_received=data["bytesReceived"],
        )
    return TranscriptCut(kind, time, data["of"])
