"""From Jupyter's bundles of MIME types to E2B's results."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .values import NotJson, plain
from .wire import shortened

# Types of our own, whose values are plain JSON already.
DATA, CHART, JSON = (f"application/vnd.sandlot.{name}" for name in ("data", "chart", "json"))
_OURS = {DATA: "data", CHART: "chart", JSON: "json"}
_TEXT = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "application/javascript": "javascript",
}
_BINARY = {"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf"}
_MAX_TEXT = 1 << 20


def _text(value: object) -> str:
    if isinstance(value, list):  # notebooks keep text as lines
        return "".join(map(str, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def from_bundle(bundle: Mapping[str, Any], is_main: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"is_main_result": is_main}
    for kind, value in bundle.items():
        if value is None:
            continue
        if kind in _TEXT:
            fields[_TEXT[kind]] = _text(value)
            continue
        if isinstance(value, (bytes, bytearray)):
            value = base64.b64encode(value).decode()
        if kind in _BINARY:
            fields[_BINARY[kind]] = "".join(_text(value).split())
        elif kind in _OURS:
            fields.setdefault(_OURS[kind], value)
        else:
            with suppress(NotJson):
                value = plain(value, or_text=True)
                if kind == "application/json":
                    fields["json"] = value
                else:
                    fields.setdefault("extra", {})[str(kind)] = value
    if text := fields.get("text"):
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        fields["text"] = shortened(text[1:-1] if quoted else text, _MAX_TEXT)
    return fields
