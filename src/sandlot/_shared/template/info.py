"""What the SDK returns about templates and their builds."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from sandlot._shared.isolation import Isolation, isolation_in
from sandlot._shared.template.logs import LogEntry

Json = dict[str, Any]


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _times(data: Json) -> Json:
    return {
        "created_at": datetime.fromisoformat(data["createdAt"]),
        "updated_at": datetime.fromisoformat(data["updatedAt"]),
    }


def _size(data: Json) -> Json:
    return {
        "cpu_count": data["cpuCount"],
        "memory_mb": data["memoryMB"],
        "max_cpu_count": data.get("maxCpuCount"),
        "max_memory_mb": data.get("maxMemoryMB"),
        "disk_size_mb": data.get("diskSizeMB"),
        "envd_version": data.get("envdVersion"),
    }


def _build(data: Json) -> Json:
    return {
        "build_id": data["buildID"],
        "status": TemplateBuildStatus(data["status"]),
        "finished_at": _moment(data.get("finishedAt")),
        "isolation": isolation_in(data),
        **_times(data),
        **_size(data),
    }


def _template(data: Json) -> Json:
    return {
        "template_id": data["templateID"],
        "names": data["names"],
        "public": data["public"],
        "is_default": data.get("isDefault", False),
        "build_status": TemplateBuildStatus(data["buildStatus"]),
        "build_count": data["buildCount"],
        "spawn_count": data["spawnCount"],
        "last_spawned_at": _moment(data.get("lastSpawnedAt")),
        "description": data.get("description") or None,
        **_times(data),
    }


class TemplateBuildStatus(StrEnum):
    BUILDING = "building"
    WAITING = "waiting"
    READY = "ready"
    ERROR = "error"


@dataclass
class BuildInfo:
    template_id: str
    build_id: str
    name: str
    alias: str
    """E2B's older word for `name`."""
    tags: list[str] = field(default_factory=list)


@dataclass
class BuildStatusReason:
    """Why a build failed."""

    message: str
    step: str | None = None
    """`base`, a step's number, or `finalize`."""
    log_entries: list[LogEntry] = field(default_factory=list)

    @classmethod
    def _parse(cls, data: Json) -> Self:
        entries = map(LogEntry._parse, data.get("logEntries") or ())
        return cls(data["message"], data.get("step"), [*entries])


@dataclass
class TemplateBuildStatusResponse:
    build_id: str
    template_id: str
    status: TemplateBuildStatus
    log_entries: list[LogEntry]
    """One page, from the offset."""
    logs: list[str]
    reason: BuildStatusReason | None = None

    @classmethod
    def _parse(cls, data: Json) -> Self:
        return cls(
            data["buildID"],
            data["templateID"],
            TemplateBuildStatus(data["status"]),
            [*map(LogEntry._parse, data["logEntries"])],
            data["logs"],
            BuildStatusReason._parse(data["reason"]) if data.get("reason") else None,
        )


@dataclass
class TemplateTagInfo:
    build_id: str
    tags: list[str]

    @classmethod
    def _parse(cls, data: Json) -> Self:
        return cls(data["buildID"], data["tags"])


@dataclass
class TemplateTag:
    tag: str
    build_id: str
    created_at: datetime

    @classmethod
    def _parse(cls, data: Json) -> Self:
        return cls(data["tag"], data["buildID"], datetime.fromisoformat(data["createdAt"]))


@dataclass
class TemplateInfo:
    """A template in a list, with its default build."""

    template_id: str
    build_id: str
    names: list[str]
    public: bool
    is_default: bool
    """Whether it is one of the server's own."""
    build_status: TemplateBuildStatus
    cpu_count: int
    memory_mb: int
    disk_size_mb: int
    envd_version: str
    build_count: int
    spawn_count: int
    created_at: datetime
    updated_at: datetime
    last_spawned_at: datetime | None = None
    description: str | None = None
    max_cpu_count: int | None = None
    max_memory_mb: int | None = None
    isolation: Isolation = "container"

    @classmethod
    def _parse(cls, data: Json) -> Self:
        isolation = isolation_in(data.get("defaultBuild") or {})
        return cls(build_id=data["buildID"], isolation=isolation, **_template(data), **_size(data))


@dataclass
class TemplateBuildInfo:
    build_id: str
    status: TemplateBuildStatus
    cpu_count: int
    memory_mb: int
    created_at: datetime
    updated_at: datetime
    finished_at: datetime | None = None
    max_cpu_count: int | None = None
    max_memory_mb: int | None = field(default=None, kw_only=True)
    disk_size_mb: int | None = None
    envd_version: str | None = None
    isolation: Isolation = field(default="container", kw_only=True)
    """The least that its sandboxes have."""


@dataclass
class TemplateBuildWithTags(TemplateBuildInfo):
    tags: list[str] = field(kw_only=True)

    @classmethod
    def _parse(cls, data: Json) -> Self:
        return cls(tags=data["tags"], **_build(data))


@dataclass
class TemplateDetail:
    template_id: str
    names: list[str]
    public: bool
    is_default: bool
    """Whether it is one of the server's own."""
    build_status: TemplateBuildStatus
    build_count: int
    spawn_count: int
    created_at: datetime
    updated_at: datetime
    last_spawned_at: datetime | None = None
    description: str | None = None
    default_build: TemplateBuildInfo | None = None
    """The build that its bare name starts."""

    @classmethod
    def _parse(cls, data: Json) -> Self:
        build = data.get("defaultBuild")
        return cls(default_build=build and TemplateBuildInfo(**_build(build)), **_template(data))
