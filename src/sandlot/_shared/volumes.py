"""What the SDK takes and returns about volumes and their content."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Self, Unpack, cast

from sandlot._shared.config import ApiParams, ConnectionConfig, checked_headers, merged


class VolumeApiParams(ApiParams, total=False):
    """Options that every call about a volume's content takes."""

    token: str | None
    """In place of the volume's own."""


class VolumeConnectionConfig(ConnectionConfig):
    """`VolumeApiParams`, with the defaults filled in. With a token, no API key is needed."""

    def __init__(self, **opts: Unpack[VolumeApiParams]) -> None:
        self.token = self.access_token = token = opts.pop("token", None)
        super().__init__(**merged({"api_key": token}, cast(ApiParams, opts)))
        credential = {"authorization": f"Bearer {token}"} if token else {"x-api-key": self.api_key}
        self._content_headers = self.headers | checked_headers(credential)


@dataclass
class VolumeInfo:
    """The fields after `name` are Sandlot's own, and two that differ only in them are equal."""

    volume_id: str
    name: str
    _: KW_ONLY
    size_mb: int | None = field(default=None, compare=False)
    """The most that it can hold."""
    created_at: datetime | None = field(default=None, compare=False)

    @classmethod
    def _parse(cls, data: dict[str, Any], **more: Any) -> Self:
        created_at = datetime.fromisoformat(data["createdAt"])
        return cls(
            data["volumeID"], data["name"], size_mb=data["sizeMB"], created_at=created_at, **more
        )


@dataclass
class VolumeAndToken(VolumeInfo):
    token: str = field(repr=False)
    """Opens this volume's content, and nothing else."""
    domain: str | None = None
    _: KW_ONLY
    used_mb: int | None = field(default=None, compare=False)
    sandbox_ids: list[str] = field(default_factory=list, compare=False)
    """The sandboxes that mount it, paused ones included."""

    @classmethod
    def _parse(cls, data: dict[str, Any], **more: Any) -> Self:
        use = {"used_mb": data.get("usedMB"), "sandbox_ids": data.get("sandboxIDs", [])}
        return super()._parse(data, token=data["token"], **use, **more)


class VolumeFileType(StrEnum):
    DIRECTORY = "directory"
    FILE = "file"
    SYMLINK = "symlink"
    UNKNOWN = "unknown"


@dataclass
class VolumeEntryStat:
    name: str
    type: VolumeFileType
    """Of a symlink itself. UNKNOWN is a FIFO, socket or device."""
    path: str
    """From the volume's root."""
    size: int
    mode: int
    uid: int
    gid: int
    atime: datetime
    mtime: datetime
    ctime: datetime
    target: str | None = None
    """A symlink's text."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            name=data["name"],
            type=VolumeFileType(data["type"]),
            path=data["path"],
            size=data["size"],
            mode=data["mode"],
            uid=data["uid"],
            gid=data["gid"],
            atime=datetime.fromisoformat(data["atime"]),
            mtime=datetime.fromisoformat(data["mtime"]),
            ctime=datetime.fromisoformat(data["ctime"]),
            target=data.get("target"),
        )
