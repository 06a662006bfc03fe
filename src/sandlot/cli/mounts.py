"""`--volume NAME:/PATH[:ro]`."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sandlot.cli.errors import UsageFailure

if TYPE_CHECKING:
    from sandlot import SandboxVolumeMountOptions

_MOUNT = re.compile(r"([\w-]+):(/[^:]*)(?::(ro|rw))?", re.ASCII)


def parse(flags: Iterable[str] | None) -> "dict[str, SandboxVolumeMountOptions]":
    mounts: dict[str, SandboxVolumeMountOptions] = {}
    for flag in flags or ():
        if not (found := _MOUNT.fullmatch(flag)):
            raise UsageFailure(
                f"write --volume as NAME:/PATH or NAME:/PATH:ro, not {flag!r}",
                "NAME is a volume, not a local folder. See `sandlot volume --help`.",
            )
        path = found[2].rstrip("/") or "/"
        if path in mounts:
            raise UsageFailure(f"--volume names {path!r} twice")
        mounts[path] = {"volume": found[1], "read_only": found[3] == "ro"}
    return mounts


def spelled(mount: Mapping[str, Any]) -> str:
    return f"{mount['name']}:{mount['path']}{':ro' if mount.get('read_only') else ''}"
