"""The control plane's JSON, under E2B's names."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from sandlot.server.api.envd import VERSION as ENVD_VERSION
from sandlot.server.api.network_models import NewNetwork
from sandlot.server.api.requests import NO_PAUSE, Request
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.model import MIB, SECOND, ChangeKind, FileType, SandboxRecord
from sandlot.server.sandboxes.metrics import Sample

_EPOCH = datetime.fromtimestamp(0, UTC)

Level = Literal["debug", "info", "warn", "error"]


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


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
    autoPauseMemory: bool | None = None  # older clients send it as true unless told otherwise

    @model_validator(mode="after")
    def _refuse_pause_options(self) -> Self:
        if self.autoPauseMemory is False:
            raise Unsupported(f"autoPauseMemory cannot be honoured: {NO_PAUSE}")
        return self


class Connect(Request):
    timeout: int | None = None
    memory: bool | None = Field(None, description="Applies only when a sandbox is resumed.")
    cpuCount: int | None = Field(None, description="Applies only when a sandbox is resumed.")
    memoryMB: int | None = Field(None, description="Applies only when a sandbox is resumed.")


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
        "templateID": record.build.template_id,
        "alias": record.build.template_name,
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
    state: Literal["running"]
    startedAt: datetime
    endAt: datetime
    diskSizeMB: int
    metadata: dict[str, str]
    volumeMounts: list[dict[str, str]]
    pausedRetentionSeconds: int | None
    expiresAt: datetime | None


def listed(record: SandboxRecord) -> dict[str, Any]:
    return described(record) | {
        "state": record.state.value,
        "startedAt": to_datetime(record.started_at),
        "endAt": to_datetime(record.end_at),
        "diskSizeMB": record.disk_mb,
        "metadata": record.metadata,
        "volumeMounts": [],
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


class Lifecycle(BaseModel):
    onTimeout: Literal["kill"] = "kill"
    autoResume: bool = False


class Detail(Listed):
    envdAccessToken: str
    domain: str
    allowInternetAccess: bool
    network: dict[str, Any]
    lifecycle: Lifecycle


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
