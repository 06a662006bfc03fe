"""What the SDK returns about a snapshot."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Self

from sandlot._shared.isolation import Isolation, isolation_in
from sandlot._shared.lifecycle import SnapshotMode


@dataclass
class SnapshotInfo:
    """The fields after `names` are Sandlot's own. They are None only in one that you make."""

    snapshot_id: str
    """What `Sandbox.create`, `rollback` and `delete_snapshot` take."""
    names: list[str] = field(default_factory=list)
    _: KW_ONLY
    sandbox_id: str | None = None
    """The sandbox that it was taken of, which may have ended since."""
    created_at: datetime | None = None
    mode: SnapshotMode | None = None
    cpu_count: int | None = None
    memory_mb: int | None = None
    size_bytes: int | None = None
    """What it takes of the server's disk."""
    isolation: Isolation | None = None
    """What its sandboxes have."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            data["snapshotID"],
            data["names"],
            sandbox_id=data["sandboxID"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            mode="full" if data["memory"] else "filesystem",
            cpu_count=data["cpuCount"],
            memory_mb=data["memoryMB"],
            size_bytes=data["sizeBytes"],
            isolation=isolation_in(data),
        )
