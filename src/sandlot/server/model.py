"""The values that cross layers. Times are microseconds since the epoch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from sandlot.server.isolation import Isolation

MIB = 1 << 20
SECOND = 1_000_000
NO_NODE = ""  # in a cluster, the node of a paused sandbox that is in the blob store alone


def now() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True, slots=True)
class Size:
    cpus: int
    memory_mb: int

    def changed(self, cpus: int | None, memory_mb: int | None) -> "Size":
        return Size(
            self.cpus if cpus is None else cpus, self.memory_mb if memory_mb is None else memory_mb
        )


@dataclass(frozen=True, slots=True)
class Shape:
    """The size of a template's sandboxes. What is None is the server's to choose."""

    cpus: int | None = None
    memory_mb: int | None = None
    max_cpus: int | None = None
    max_memory_mb: int | None = None
    free_disk_mb: int | None = None
    isolation: Isolation | None = None  # that they and its steps must have


@dataclass(frozen=True, slots=True)
class Authorities:
    """What a template's files say about whom to trust."""

    others: str = field(default="", repr=False)  # certificates that the host does not have
    folder: str = "/etc/ssl/certs"  # where that path really leads


@dataclass(frozen=True, slots=True)
class Service:
    """What is up before a sandbox is handed over. Either command may be empty."""

    start: tuple[str, ...]
    ready: tuple[str, ...]
    user: str
    workdir: str | None


@dataclass(frozen=True, slots=True)
class Saved:
    """What a build's memory snapshot, taken with its service up, is bound to."""

    agent: str
    trust: str | None
    disk_mb: int
    bytes: int  # on the host's disk
    isolation: Isolation = Isolation.CONTAINER
    archive: str | None = None  # in a cluster, the digest of its folder


@dataclass(frozen=True, slots=True)
class Build:
    """One version of a template: all that a sandbox starts from."""

    id: str
    template_id: str
    template_name: str
    layers: tuple[str, ...]  # digests, lowest first
    env: Mapping[str, str]
    user: str  # a name or id, and optionally a colon and a group's
    workdir: str | None
    shape: Shape = Shape()
    authorities: Authorities = Authorities()
    service: Service | None = None
    saved: Saved | None = None
    sizes: tuple[int, ...] = ()  # of its layers, in a cluster, where a node may lack them


class BuildStatus(StrEnum):
    WAITING = "waiting"  # for its caller to start it
    BUILDING = "building"
    READY = "ready"
    ERROR = "error"
    RETIRED = "retired"  # it is kept only for the rows that name it


@dataclass(frozen=True, slots=True)
class BuildLine:
    time: int
    level: str
    kind: str  # step, cached, output or note
    step: str  # as E2B names them: base, a number from 1, or finalize
    message: str


@dataclass(frozen=True, slots=True)
class BuildFailure:
    message: str
    step: str
    lines: tuple[BuildLine, ...] = ()


@dataclass(frozen=True, slots=True)
class BuildRecord:
    build: Build  # it has no layers until it is ready
    status: BuildStatus
    created_at: int
    updated_at: int
    tags: tuple[str, ...] = ("default",)  # that it takes once it is ready
    failure: BuildFailure | None = None
    idempotency_key: str | None = None
    node: str | None = None  # once it has been started

    @property
    def id(self) -> str:
        return self.build.id

    @property
    def finished(self) -> bool:
        return self.status not in (BuildStatus.WAITING, BuildStatus.BUILDING)


@dataclass(frozen=True, slots=True)
class Tag:
    build_id: str
    created_at: int


@dataclass(slots=True)
class Template:
    """Only `templates.catalogue` changes one."""

    id: str
    team_id: str | None  # None for the server's own, which every team can use
    name: str
    created_at: int
    public: bool = False
    spawn_count: int = 0
    last_spawned_at: int | None = None
    builds: dict[str, BuildRecord] = field(default_factory=dict)  # by id, oldest first
    tags: dict[str, Tag] = field(default_factory=dict)

    @property
    def full_name(self) -> str:
        return f"{self.team_id}/{self.name}" if self.team_id else self.name


@dataclass(frozen=True, slots=True)
class CacheEntry:
    key: str
    team_id: str | None
    blob: str | None
    value: object  # anything that JSON can hold
    used_at: int


@dataclass(frozen=True, slots=True)
class System:
    """What a sandbox's disk and saved memory are bound to."""

    build: Build
    agent: str  # digest of the agent's binary
    trust: str | None  # digest of the layer above the template's
    disk_mb: int
    isolation: Isolation = Isolation.CONTAINER


@dataclass(frozen=True, slots=True)
class Alias:
    """The template that callers are told a sandbox came from."""

    id: str
    name: str


@dataclass(frozen=True, slots=True)
class Mount:
    volume: str  # its name
    path: str
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class Lifecycle:
    auto_pause: bool = False  # at its timeout, instead of being killed
    keep_memory: bool = True  # in such a pause
    auto_resume: bool = False
    retention: int | None = None  # seconds for which it is kept once paused; None is for ever


class Rest(StrEnum):
    """How a paused sandbox is kept."""

    FROZEN = "frozen"
    HIBERNATED = "hibernated"
    STOPPED = "stopped"  # its files alone


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    ENDING = "ending"  # its end is decided, and its host resources may remain
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class Spent:
    """By runs of a machine that have ended."""

    cpu_ns: int = 0
    peak_memory: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.cpu_ns + other.cpu_ns, max(self.peak_memory, other.peak_memory))


@dataclass(frozen=True, slots=True)
class Tally:
    """What a sandbox has used, but for its machine's present run and the time since it resumed."""

    cpu_ns: int = 0
    peak_memory: int = 0
    run_time: int = 0
    resumed_at: int | None = None


@dataclass(frozen=True, slots=True)
class SandboxRecord:
    id: str
    team_id: str
    node: str
    generation: int
    state: State
    system: System
    size: Size
    started_at: int
    end_at: int  # once it is paused, when that was or its retention was last set
    timeout: int  # in seconds, as it was created
    env: Mapping[str, str] = field(repr=False)
    metadata: Mapping[str, str]
    allow_internet: bool | None
    idempotency_key: str | None
    request_digest: str | None
    end_reason: str | None = None
    sealed_network: bytes | None = field(default=None, repr=False)  # None for the default
    lifecycle: Lifecycle = Lifecycle()
    rest: Rest | None = None
    mounts: tuple[Mount, ...] = ()
    alias: Alias | None = None  # of the snapshot that it came from
    tally: Tally = Tally()
    transcript: bool = False
    archive: str | None = None  # in a cluster, the digest of its folder since it was last paused
    resume_until: int | None = None  # its end, if it was paused only to be moved to another node

    @property
    def running_since(self) -> int:
        return self.tally.resumed_at or self.started_at

    @property
    def template(self) -> Alias:
        return self.alias or Alias(self.system.build.template_id, self.system.build.template_name)

    @property
    def expires_at(self) -> int | None:
        if self.state is not State.PAUSED or self.lifecycle.retention is None or self.resume_until:
            return None
        return self.end_at + self.lifecycle.retention * SECOND


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: str
    team_id: str
    sandbox_id: str
    system: System
    size: Size
    env: Mapping[str, str] = field(repr=False)
    mounts: tuple[Mount, ...]
    memory: bool
    created_at: int
    bytes: int  # on the host's disk
    name: str | None = None  # as name:tag
    idempotency_key: str | None = None
    archive: str | None = None  # in a cluster, the digest of its folder

    @property
    def reference(self) -> str:
        return f"{self.team_id}/{self.name}" if self.name else f"{self.id}:default"

    @property
    def alias(self) -> Alias:
        return Alias(self.id, (self.name or self.id).partition(":")[0])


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
