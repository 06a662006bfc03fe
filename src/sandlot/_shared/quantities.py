"""Times and sizes, as people type and read them. Parsing one raises ValueError."""

import math
import re
from collections.abc import Mapping

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MEBIBYTES = {"": 1, "m": 1, "mb": 1, "mib": 1, "g": 1024, "gb": 1024, "gib": 1024}


def _amount(text: str, units: Mapping[str, int], examples: str) -> float:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([a-z]*)", text.lower())
    if not found or found[2] not in units:
        raise ValueError(f"write it as {examples}, not {text!r}")
    return float(found[1]) * units[found[2]]


def seconds(text: str) -> float:
    return _amount(text, _SECONDS, "90, 90s, 5m, 2h or 1d")


def mebibytes(text: str) -> int:
    return math.ceil(_amount(text, _MEBIBYTES, "512, 512M or 2G"))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        if count < 1024:
            break
        count /= 1024
    return f"{count:.1f}".removesuffix(".0") + f" {unit}"
