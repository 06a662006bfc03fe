"""The JSON of templates and their builds, under E2B's names."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from sandlot.server import model
from sandlot.server.api.envd import VERSION as ENVD_VERSION
from sandlot.server.api.models import to_datetime
from sandlot.server.api.requests import IsolationName, Request
from sandlot.server.isolation import Isolation
from sandlot.server.model import BuildRecord, BuildStatus
from sandlot.server.sandboxes.pool import Pool
from sandlot.server.templates.names import DEFAULT_TAG

Name = Annotated[str, Field(min_length=1, max_length=512)]
Tags = Annotated[list[str], Field(max_length=100)]
Status = Literal["waiting", "building", "ready", "error"]


class NewBuild(Request):
    name: Name | None = None
    alias: Name | None = Field(None, description="What older clients call the name.")
    tags: Tags | None = None
    cpuCount: int | None = None
    memoryMB: int | None = None
    maxCpuCount: int | None = None
    maxMemoryMB: int | None = None
    minFreeDiskMb: int | None = None
    isolation: IsolationName | None = Field(
        None, description="With microvm, neither its steps nor its sandboxes run in a container."
    )

    def shape(self) -> model.Shape:
        return model.Shape(
            *(self.cpuCount, self.memoryMB, self.maxCpuCount, self.maxMemoryMB, self.minFreeDiskMb),
            isolation=None if self.isolation is Isolation.CONTAINER else self.isolation,
        )


class AssignTags(Request):
    target: Name
    tags: Annotated[Tags, Field(min_length=1)]


class RemoveTags(Request):
    name: Name
    tags: Annotated[Tags, Field(min_length=1)]


class Update(Request):
    public: bool


class Named(BaseModel):
    templateID: str
    public: bool
    names: list[str]
    aliases: list[str]

    @classmethod
    def of(cls, template: model.Template) -> "Named":
        return Named(
            templateID=template.id,
            public=template.public or template.team_id is None,
            names=[template.full_name],
            aliases=[template.name],
        )


class Requested(Named):
    buildID: str
    tags: list[str]


class Build(BaseModel):
    buildID: str
    status: Status
    createdAt: datetime
    updatedAt: datetime
    finishedAt: datetime | None = Field(exclude_if=lambda time: time is None)
    cpuCount: int
    memoryMB: int
    maxCpuCount: int | None = Field(exclude_if=lambda most: most is None)
    maxMemoryMB: int | None = Field(exclude_if=lambda most: most is None)
    diskSizeMB: int
    envdVersion: str
    tags: list[str]
    isolation: Isolation = Field(description="The least that its sandboxes have.")

    @classmethod
    def of(cls, template: model.Template, record: BuildRecord, pool: Pool) -> Self:
        shape = record.build.shape
        size = pool.size_of(shape)
        return cls(
            buildID=record.id,
            status=record.status.value,
            createdAt=to_datetime(record.created_at),
            updatedAt=to_datetime(record.updated_at),
            finishedAt=to_datetime(record.updated_at) if record.finished else None,
            cpuCount=size.cpus,
            memoryMB=size.memory_mb,
            maxCpuCount=shape.max_cpus,
            maxMemoryMB=shape.max_memory_mb,
            diskSizeMB=pool.disk_of(shape),
            envdVersion=ENVD_VERSION,
            tags=tags_of(template, record),
            isolation=shape.isolation or Isolation.CONTAINER,
        )


def tags_of(template: model.Template, record: BuildRecord) -> list[str]:
    """Those that it has, or until it is ready those that it asked for."""
    if record.status is not BuildStatus.READY:
        return list(record.tags)
    return [name for name, tag in template.tags.items() if tag.build_id == record.id]


class Template(Named):
    """E2B has two shapes, and this has the fields of both."""

    createdAt: datetime
    updatedAt: datetime
    createdBy: None = None
    lastSpawnedAt: datetime | None
    spawnCount: int
    buildCount: int
    isDefault: bool
    buildStatus: Status
    defaultBuild: Build | None = Field(exclude_if=lambda build: build is None)
    buildID: str
    cpuCount: int
    memoryMB: int
    diskSizeMB: int
    envdVersion: str

    @classmethod
    def describe(cls, template: model.Template, pool: Pool) -> Self:
        records = list(template.builds.values())
        latest = next((x for x in reversed(records) if DEFAULT_TAG in x.tags), records[-1])
        tag = template.tags.get(DEFAULT_TAG)
        shown = Build.of(template, template.builds[tag.build_id] if tag else latest, pool)
        spawned = template.last_spawned_at
        return cls(
            **Named.of(template).model_dump(),
            **shown.model_dump(
                include={"buildID", "cpuCount", "memoryMB", "diskSizeMB", "envdVersion"}
            ),
            createdAt=to_datetime(template.created_at),
            updatedAt=to_datetime(max(each.updated_at for each in records)),
            lastSpawnedAt=to_datetime(spawned) if spawned else None,
            spawnCount=template.spawn_count,
            buildCount=len(records),
            isDefault=template.team_id is None,
            buildStatus=latest.status.value,
            defaultBuild=shown if tag else None,
        )


class Tag(BaseModel):
    tag: str
    buildID: str
    createdAt: datetime


class Assigned(BaseModel):
    buildID: str
    tags: list[str]


class Line(BaseModel):
    timestamp: datetime
    level: str
    message: str
    step: str
    kind: str = Field(description="step, cached, output or note.")

    @classmethod
    def of(cls, line: model.BuildLine) -> Self:
        time = to_datetime(line.time)
        return cls(
            timestamp=time, level=line.level, message=line.message, step=line.step, kind=line.kind
        )


class Reason(BaseModel):
    message: str
    step: str
    logEntries: list[Line]


class Progress(BaseModel):
    templateID: str
    buildID: str
    status: Status
    logs: list[str]
    logEntries: list[Line]
    reason: Reason | None = Field(exclude_if=lambda reason: reason is None)


class Upload(BaseModel):
    present: bool
    url: str
