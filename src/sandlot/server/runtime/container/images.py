"""What is kept beside CRIU's images of a container's memory."""

import json
from collections.abc import Mapping
from pathlib import Path

_MANIFEST = "manifest.json"


def _sizes(images: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in images.iterdir() if file.name != _MANIFEST}


def size(images: Path) -> int:
    return sum(_sizes(images).values())


def seal(images: Path, hardware: Mapping[str, str]) -> None:
    (images / _MANIFEST).write_text(json.dumps({"hardware": hardware, "sizes": _sizes(images)}))


def check(images: Path) -> Mapping[str, str]:
    """Returns the hardware that was sealed with them. CRIU spins for ever on a short image."""
    try:
        manifest = json.loads((images / _MANIFEST).read_text())
    except ValueError:
        raise OSError(f"its saved {_MANIFEST} is damaged") from None
    found = _sizes(images)
    for name, expected in manifest["sizes"].items():
        if found.get(name) != expected:
            raise OSError(f"its saved {name} is missing or damaged")
    hardware: Mapping[str, str] = manifest["hardware"]
    return hardware
