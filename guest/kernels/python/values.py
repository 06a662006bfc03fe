"""Python's values as JSON's."""

from __future__ import annotations

import datetime
import math
import sys
from typing import Any

MAX_VALUES = 1_000_000
_MAX_DEPTH = 50
_MAX_BITS = 10_000  # clients' parsers refuse an integer of over 4,300 digits


class NotJson(Exception):
    pass


def plain(value: object, or_text: bool = False) -> Any:
    """NaN, infinity and missing values become null, and dates ISO text.

    Anything else that JSON lacks raises NotJson, or with `or_text` becomes its `str`.
    """
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    room = MAX_VALUES

    def convert(value: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if room < 0 or depth > _MAX_DEPTH:
            raise NotJson
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, (str, bool)):
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_BITS:
                raise NotJson
            return value
        if isinstance(value, (list, tuple)):
            return [convert(each, depth + 1) for each in value]
        if isinstance(value, dict):
            return {key(k, depth): convert(v, depth + 1) for k, v in value.items()}
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return None
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        if numpy and isinstance(value, (numpy.generic, numpy.ndarray)):
            if value.size > room:
                raise NotJson
            if value.dtype.kind in "Mm":  # in nanoseconds, they would become integers
                value = value.astype(f"{value.dtype.kind}8[us]")
            elif value.dtype.kind == "f":
                value = value.astype(float)
            if not isinstance(native := value.tolist(), numpy.generic):
                return convert(native, depth + 1)
        if or_text:
            return str(value)
        raise NotJson

    def key(name: object, depth: int) -> str:
        converted = convert(name, depth + 1)
        return converted if isinstance(converted, str) else str(converted)

    return convert(value, 0)
