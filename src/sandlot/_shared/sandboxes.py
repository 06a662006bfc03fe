"""What the SDK takes and returns about sandboxes, and its form in the control plane's JSON."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self, TypedDict
from urllib.parse import quote

from sandlot._shared import network_messages
from sandlot._shared.network import SandboxNetworkInfo
from sandlot.exceptions import InvalidArgumentException

SandboxListOrder = Literal["asc", "desc"]


class SandboxState(StrEnum):
    PAUSED = "paused"
    RUNNING = "running"


class SandboxLifecycle(TypedDict, total=False):
    on_timeout: Literal["pause", "kill"] | Mapping[str, Any]
    auto_resume: bool
    paused_retention: int


def lifecycle_fields(lifecycle: SandboxLifecycle) -> dict[str, object]:
    on_timeout = lifecycle.get("on_timeout") or "kill"
    action = on_timeout if isinstance(on_timeout, str) else on_timeout.get("action")
    if action not in ("pause", "kill") or lifecycle.keys() - SandboxLifecycle.__optional_keys__:
        raise InvalidArgumentException(
            'a lifecycle has on_timeout ("pause" or "kill"), auto_resume and paused_retention'
        )
    if action == "kill" and not isinstance(on_timeout, str) and len(on_timeout) > 1:
        raise InvalidArgumentException('only the action "pause" takes further options')
    return {
        "autoPause": action == "pause" or None,
        "autoResume": {"enabled": True} if lifecycle.get("auto_resume") else None,
        "pausedRetentionSeconds": lifecycle.get("paused_retention"),
    }


def whole(seconds: float) -> float:
    """The server counts in whole seconds, and refuses what is not a number."""
    return math.ceil(seconds) if isinstance(seconds, float) and math.isfinite(seconds) else seconds


class SandboxInfoLifecycle(TypedDict):
    on_timeout: Literal["pause", "kill"]
    auto_resume: bool
    paused_retention: int | None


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
    volume_mounts: list[dict[str, str]] = field(default_factory=list)
    envd_unresponsive_at_pause: bool | None = None
    paused_expires_at: datetime | None = None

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
            volume_mounts=data["volumeMounts"],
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
        def escaped(text: str) -> str:  # twice here and once more in the URL, as E2B has it
            return quote(quote(text, safe=""), safe="")

        after = self.started_after
        pairs = (f"{escaped(key)}={escaped(value)}" for key, value in (self.metadata or {}).items())
        return {
            "metadata": "&".join(pairs) or None,
            "state": ",".join(self.state or ()) or None,
            "startedAfter": after.astimezone().isoformat() if after else None,
            "template": self.template,
        }
