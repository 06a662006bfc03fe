"""The control plane's JSON, under E2B's names."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from sandlot.server import model
from sandlot.server.api.envd import VERSION as ENVD_VERSION
from sandlot.server.api.network_models import NewNetwork
from sandlot.server.api.requests import IsolationName, Request
from sandlot.server.errors import InvalidArgument
from sandlot.server.isolation import Isolation
from sandlot.server.model import MIB, SECOND, ChangeKind, FileType, Rest, SandboxRecord
from sandlot.server.sandboxes.metrics import Sample

_EPOCH = datetime.fromtimestamp(0, UTC)

Level = Literal["debug", "info", "warn", "error"]
Retention = Annotated[int, Field(ge=1, le=100 * 366 * 24 * 3600)]


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


class AutoResume(Request):
    enabled: bool


class VolumeMount(Request):
    name: str = Field(max_length=128)
    path: str
    readOnly: bool | None = None


class NewSandbox(Request):
    templateID: str = Field(min_length=1, max_length=256)
    timeout: int | None = None
    cpuCount: int | None = None
    memoryMB: int | None = None
    envVars: dict[str, str] | None = None
    metadata: dict[str, str] | None = None
    secure: bool | None = Field(None, description="Every sandbox is secured, whatever this says.")
    allow_internet_access: bool | None = None
    network: NewNetwork | None = None
    autoPause: bool | None = None
    autoPauseMemory: bool | None = None  # older clients send it as true unless told otherwise
    autoResume: AutoResume | None = None
    pausedRetentionSeconds: Retention | None = None
    volumeMounts: list[VolumeMount] | None = None
    transcript: bool | None = Field(None, description="Record its commands, cells and egress.")
    isolation: IsolationName | None = Field(
        None,
        description="Unless given, a microVM only if its template, team or server requires one.",
    )

    def lifecycle(self) -> model.Lifecycle:
        pausing, resuming = bool(self.autoPause), bool(self.autoResume and self.autoResume.enabled)
        keep_memory = self.autoPauseMemory is not False
        if not keep_memory and (resuming or not pausing):
            raise InvalidArgument(
                "autoPauseMemory can be false only with autoPause and without autoResume"
            )
        return model.Lifecycle(pausing, keep_memory, resuming, self.pausedRetentionSeconds)

    def mounts(self) -> tuple[model.Mount, ...]:
        return tuple(model.Mount(x.name, x.path, bool(x.readOnly)) for x in self.volumeMounts or ())


class Connect(Request):
    timeout: int | None = None
    memory: bool | None = Field(None, description="Applies only when a sandbox is resumed.")
    cpuCount: int | None = Field(None, description="Applies only when a sandbox is resumed.")
    memoryMB: int | None = Field(None, description="Applies only when a sandbox is resumed.")


class Resume(Connect):
    autoPause: bool | None = Field(
        None, description="It must be what the sandbox was created with."
    )


class Timeout(Request):
    timeout: int


class Refresh(Request):
    duration: int = 15


class Resize(Request):
    cpuCount: int | None = None
    memoryMB: int | None = None

    @model_validator(mode="after")
    def _require_one(self) -> Self:
        if self.cpuCount is None and self.memoryMB is None:
            raise InvalidArgument("a resize needs cpuCount, memoryMB or both")
        return self


class _Described(BaseModel):
    sandboxID: str
    templateID: str
    alias: str
    clientID: str
    envdVersion: str
    cpuCount: int
    memoryMB: int


def described(record: SandboxRecord) -> dict[str, Any]:
    return {
        "sandboxID": record.id,
        "templateID": record.template.id,
        "alias": record.template.name,
        "clientID": record.node,
        "envdVersion": ENVD_VERSION,
        "cpuCount": record.size.cpus,
        "memoryMB": record.size.memory_mb,
    }


class Sandbox(_Described):
    envdAccessToken: str
    trafficAccessToken: str
    domain: str
    previewScheme: Literal["http", "https"] | None = Field(
        description="Of `<port>-<id>.<domain>`. Null unless the server was given a domain."
    )
    publicUrl: str | None = Field(description="The origin for signed file URLs, if one is set.")
    allowPublicTraffic: bool
    grpcPort: int | None = Field(
        description="On the API's host. Null unless grpc_port is set, and over the server's TLS."
    )
    grpcMark: str = Field(
        description="What that port gives as Sandlot-Mark when it refuses a call."
    )


class Listed(_Described):
    state: Literal["running", "paused"]
    pauseMode: Literal["full", "filesystem"] | None = Field(exclude_if=lambda mode: mode is None)
    pauseState: Rest | None
    startedAt: datetime
    endAt: datetime
    diskSizeMB: int
    metadata: dict[str, str]
    volumeMounts: list[VolumeMount]
    pausedRetentionSeconds: int | None
    expiresAt: datetime | None
    buildID: str
    hasTranscript: bool
    isolation: Isolation


def listed(record: SandboxRecord) -> dict[str, Any]:
    return described(record) | {
        "state": record.state.value,
        "startedAt": to_datetime(record.started_at),
        "endAt": to_datetime(record.end_at),
        "diskSizeMB": record.system.disk_mb,
        "metadata": record.metadata,
        "volumeMounts": [
            {"name": each.volume, "path": each.path, "readOnly": each.read_only}
            for each in record.mounts
        ],
        "pausedRetentionSeconds": record.lifecycle.retention,
        "expiresAt": record.expires_at and to_datetime(record.expires_at),
        "buildID": record.system.build.id,
        "hasTranscript": record.transcript,
        "isolation": record.system.isolation,
        "pauseState": record.rest,
        "pauseMode": record.rest and ("filesystem" if record.rest is Rest.STOPPED else "full"),
    }


class Lifecycle(BaseModel):
    onTimeout: Literal["kill", "pause"]
    autoResume: bool

    @classmethod
    def of(cls, lifecycle: model.Lifecycle) -> Self:
        on_timeout: Literal["kill", "pause"] = "pause" if lifecycle.auto_pause else "kill"
        return cls(onTimeout=on_timeout, autoResume=lifecycle.auto_resume)


class Detail(Listed):
    envdAccessToken: str
    domain: str
    allowInternetAccess: bool
    network: dict[str, Any]
    lifecycle: Lifecycle
    pauseNote: str | None = Field(description="Why it stays frozen, or has lost its processes.")


class Metric(BaseModel):
    timestamp: datetime
    timestampUnix: int
    cpuCount: int
    cpuUsedPct: float
    memUsed: int
    memTotal: int
    memCache: int
    diskUsed: int
    diskTotal: int

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(
            timestamp=to_datetime(sample.time),
            timestampUnix=sample.time // SECOND,
            cpuCount=sample.cpus,
            cpuUsedPct=round(sample.cpu_percent, 2),
            memUsed=sample.memory_used,
            memTotal=sample.memory_mb * MIB,
            memCache=sample.memory_cache,
            diskUsed=sample.disk_used,
            diskTotal=sample.disk_total,
        )


class LatestMetrics(BaseModel):
    sandboxes: dict[str, Metric]


class Change(BaseModel):
    path: str
    kind: ChangeKind
    type: FileType


class LogEntry(BaseModel):
    timestamp: datetime
    level: str
    message: str
    fields: dict[str, str]


class LogLine(BaseModel):
    timestamp: datetime
    line: str = Field(description="A JSON object with level, logger and message.")


class Logs(BaseModel):
    logs: list[LogLine]
    logEntries: list[LogEntry]


class LogsV2(BaseModel):
    logs: list[LogEntry]


class Error(BaseModel):
    code: int
    message: str
    error_code: str | None = None
