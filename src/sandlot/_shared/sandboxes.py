"""What the SDK takes and returns about sandboxes, and its form in the control plane's JSON."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self, TypedDict
from urllib.parse import quote

from sandlot._shared import network_messages
from sandlot._shared.isolation import Isolation, isolation_in
from sandlot._shared.lifecycle import SandboxPauseState, SnapshotMode
from sandlot._shared.network import SandboxNetworkInfo

SandboxListOrder = Literal["asc", "desc"]


class SandboxState(StrEnum):
    PAUSED = "paused"
    RUNNING = "running"


def whole(seconds: float) -> float:
    """The server counts in whole seconds, and refuses what is not a number."""
    return math.ceil(seconds) if isinstance(seconds, float) and math.isfinite(seconds) else seconds


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def spelled(time: datetime | None) -> str | None:
    """Without a time zone, it is local."""
    return None if time is None else (time if time.tzinfo else time.astimezone()).isoformat()


def metadata_filter(metadata: dict[str, str] | None) -> str | None:
    def escaped(text: str) -> str:  # twice here and once more in the URL, as E2B has it
        return quote(quote(text, safe=""), safe="")

    pairs = (f"{escaped(key)}={escaped(value)}" for key, value in (metadata or {}).items())
    return "&".join(pairs) or None


class SandboxInfoLifecycle(TypedDict):
    on_timeout: Literal["pause", "kill"]
    auto_resume: bool
    paused_retention: int | None


def _mount(data: dict[str, Any]) -> dict[str, Any]:
    mount = {"name": data["name"], "path": data["path"]}
    return {**mount, "read_only": True} if data.get("readOnly") else mount


@dataclass
class SandboxInfo:
    sandbox_id: str
    sandbox_domain: str | None
    template_id: str
    name: str | None
    """The template's name."""
    metadata: dict[str, str]
    started_at: datetime
    end_at: datetime
    state: SandboxState
    cpu_count: int
    memory_mb: int
    envd_version: str
    allow_internet_access: bool | None = None
    network: SandboxNetworkInfo | None = None
    """From `get_info`, not from `list`."""
    lifecycle: SandboxInfoLifecycle | None = None
    volume_mounts: list[dict[str, Any]] = field(default_factory=list)
    """The `name` and `path` of each, and `read_only` if it is."""
    envd_unresponsive_at_pause: bool | None = None
    paused_expires_at: datetime | None = None
    """When it is to be deleted, if it is paused and has a retention."""
    pause_mode: SnapshotMode | None = None
    """While it is paused: whether its memory was kept."""
    pause_state: SandboxPauseState | None = None
    pause_note: str | None = None
    """Why it stays frozen, or lost its memory. From `get_info`, not from `list`."""
    build_id: str | None = None
    """The build of the template that it runs."""
    has_transcript: bool = False
    isolation: Isolation = "container"

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        lifecycle = data.get("lifecycle") and SandboxInfoLifecycle(
            on_timeout=data["lifecycle"]["onTimeout"],
            auto_resume=data["lifecycle"]["autoResume"],
            paused_retention=data["pausedRetentionSeconds"],
        )
        return cls(
            sandbox_id=data["sandboxID"],
            sandbox_domain=data.get("domain"),
            template_id=data["templateID"],
            name=data["alias"],
            metadata=data["metadata"],
            started_at=datetime.fromisoformat(data["startedAt"]),
            end_at=datetime.fromisoformat(data["endAt"]),
            state=SandboxState(data["state"]),
            cpu_count=data["cpuCount"],
            memory_mb=data["memoryMB"],
            envd_version=data["envdVersion"],
            allow_internet_access=data.get("allowInternetAccess"),
            network=network_messages.parse(data["network"]) if "network" in data else None,
            lifecycle=lifecycle,
            volume_mounts=[*map(_mount, data["volumeMounts"])],
            paused_expires_at=moment(data.get("expiresAt")),
            pause_mode=data.get("pauseMode"),
            pause_state=data.get("pauseState"),
            pause_note=data.get("pauseNote"),
            build_id=data.get("buildID"),
            has_transcript=data.get("hasTranscript", False),
            isolation=isolation_in(data),
        )


@dataclass
class SandboxMetrics:
    """One sample. Memory and disk are in bytes."""

    cpu_count: int
    cpu_used_pct: float
    disk_total: int
    disk_used: int
    mem_total: int
    mem_used: int
    mem_cache: int
    timestamp: datetime

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            cpu_count=data["cpuCount"],
            cpu_used_pct=data["cpuUsedPct"],
            disk_total=data["diskTotal"],
            disk_used=data["diskUsed"],
            mem_total=data["memTotal"],
            mem_used=data["memUsed"],
            mem_cache=data["memCache"],
            timestamp=datetime.fromisoformat(data["timestamp"]),
        )


@dataclass
class SandboxLogEntry:
    """Something that happened to a sandbox. Commands' output is not logged."""

    timestamp: datetime
    level: str
    message: str

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(datetime.fromisoformat(data["timestamp"]), data["level"], data["message"])


@dataclass
class SandboxQuery:
    """A sandbox is listed if it matches all that is given."""

    metadata: dict[str, str] | None = None
    state: list[SandboxState] | None = None
    started_after: datetime | None = None
    """Without a time zone, local time."""
    template: str | None = None

    def _parameters(self) -> dict[str, str | None]:
        return {
            "metadata": metadata_filter(self.metadata),
            "state": ",".join(self.state or ()) or None,
            "startedAfter": spelled(self.started_after),
            "template": self.template,
        }
