"""Which volumes a sandbox gets, and where."""

from collections.abc import Mapping
from typing import NotRequired, Protocol, TypedDict

from sandlot.exceptions import InvalidArgumentException


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class SandboxVolumeMountOptions(TypedDict):
    volume: str | _Named
    read_only: NotRequired[bool]


SandboxVolumeMounts = Mapping[str, str | _Named | SandboxVolumeMountOptions]
"""By path: a volume, its name, or either with options."""


def _mount(path: str, wanted: object) -> dict[str, object]:
    options = wanted if isinstance(wanted, Mapping) else {"volume": wanted}
    volume, read_only = options.get("volume"), options.get("read_only", False)
    name = getattr(volume, "name", volume)
    # A misspelt `read_only` must not give a mount that can be written to.
    known = options.keys() <= SandboxVolumeMountOptions.__annotations__.keys()
    if not (known and isinstance(name, str) and isinstance(read_only, bool)):
        raise InvalidArgumentException(
            f'the mount at {path!r} must be a volume, its name, or {{"volume": ..., '
            '"read_only": True}'
        )
    return {"name": name, "path": path, "readOnly": read_only}


def mount_fields(mounts: SandboxVolumeMounts) -> list[dict[str, object]]:
    if not isinstance(mounts, Mapping):
        raise InvalidArgumentException('volume_mounts maps paths to volumes: {"/data": volume}')
    return [_mount(path, wanted) for path, wanted in mounts.items()]
