"""What is kept beside CRIU's images of a container's memory."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

_MANIFEST = "manifest.json"


@dataclass(frozen=True, slots=True)
class Setting:
    """What the guest had around it when it was saved."""

    hardware: Mapping[str, str]
    memory_limit: int


def _sizes(images: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in images.iterdir() if file.name != _MANIFEST}


def size(images: Path) -> int:
    return sum(_sizes(images).values())


def seal(images: Path, setting: Setting) -> None:
    (images / _MANIFEST).write_text(json.dumps(asdict(setting) | {"sizes": _sizes(images)}))


def check(images: Path) -> Setting:
    """CRIU spins for ever on a short image."""
    try:
        manifest = json.loads((images / _MANIFEST).read_text())
    except ValueError:
        raise OSError(f"its saved {_MANIFEST} is damaged") from None
    found = _sizes(images)
    for name, expected in manifest["sizes"].items():
        if found.get(name) != expected:
            raise OSError(f"its saved {name} is missing or damaged")
    return Setting(manifest["hardware"], manifest["memory_limit"])
