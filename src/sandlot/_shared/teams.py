"""What the SDK takes and returns about teams and their keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypedDict, cast

from sandlot._shared.call import Call
from sandlot._shared.isolation import Isolation, isolation_in
from sandlot._shared.sandboxes import moment, whole

_LIMITS = {
    "sandboxes": "sandboxes",
    "cpu_count": "cpuCount",
    "memory_mb": "memoryMB",
    "disk_mb": "diskMB",
    "lifetime": "lifetimeSeconds",
    "requests_per_minute": "requestsPerMinute",
}


class TeamLimits(TypedDict, total=False):
    """None is no limit."""

    sandboxes: int | None
    """Running at once."""
    cpu_count: int | None
    """Of its running sandboxes together."""
    memory_mb: int | None
    """Of its running sandboxes together, and of paused ones that are not hibernated."""
    disk_mb: int | None
    """Of its sandboxes, volumes, snapshots and templates together."""
    lifetime: int | None
    """Seconds that a sandbox may run without a pause."""
    requests_per_minute: int | None
    """That carry one of its keys."""


def limit_fields(call: Call, limits: TeamLimits | None) -> dict[str, object] | None:
    if limits is None:
        return None
    if not isinstance(limits, Mapping) or limits.keys() - _LIMITS.keys():
        raise call.invalid(f"limits must be a dict with no keys but {', '.join(_LIMITS)}")
    given = cast(Mapping[str, Any], limits).items()
    return {_LIMITS[name]: whole(most) if name == "lifetime" else most for name, most in given}


def named(call: Call, value: str, what: str) -> str:
    """For a path, in which "" or ".." would make another route."""
    if isinstance(value, str) and re.fullmatch(r"[\w-]{1,128}", value, re.ASCII):
        return value
    raise call.invalid(f"{what} has only letters, digits, _ and -")


@dataclass
class TeamUsage:
    """What counts against the limits of the same names."""

    sandboxes: int
    cpu_count: int
    memory_mb: int
    disk_mb: int


@dataclass
class TeamInfo:
    name: str
    created_at: datetime
    limits: TeamLimits
    usage: TeamUsage
    transcripts: bool
    """Whether each of its new sandboxes keeps a transcript."""
    isolation: Isolation = "container"
    """With "microvm", none of its sandboxes or build steps starts in a container."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        used = data["usage"]
        return cls(
            name=data["name"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            limits=cast(TeamLimits, {ours: data["limits"][x] for ours, x in _LIMITS.items()}),
            usage=TeamUsage(used["sandboxes"], used["cpuCount"], used["memoryMB"], used["diskMB"]),
            transcripts=data["transcripts"],
            isolation=isolation_in(data),
        )


@dataclass
class ApiKeyInfo:
    key_id: str
    team: str
    name: str
    admin: bool
    ending: str
    """The key's last four characters."""
    created_at: datetime
    last_used_at: datetime | None

    @classmethod
    def _parse(cls, data: dict[str, Any], **more: str) -> Self:
        return cls(
            key_id=data["keyID"],
            team=data["team"],
            name=data["name"],
            admin=data["admin"],
            ending=data["ending"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            last_used_at=moment(data["lastUsedAt"]),
            **more,
        )


@dataclass
class CreatedApiKey(ApiKeyInfo):
    key: str = field(repr=False)
    """What `api_key` takes. It is never shown again."""


@dataclass
class Identity:
    team: TeamInfo
    """The one that is acted for: the key's own, unless the option `team` names another."""
    key: ApiKeyInfo

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(TeamInfo._parse(data["team"]), ApiKeyInfo._parse(data["key"]))
