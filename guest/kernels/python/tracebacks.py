"""An exception as a cell's error, with only the frames that its author can act on."""

from __future__ import annotations

import traceback

_MACHINERY = (f"<{__package__}.", "/IPython/core/")


def describe(error: BaseException) -> tuple[str, str, str]:
    """Its name, value and traceback."""
    report = traceback.TracebackException.from_exception(error)
    parts = [report]
    for part in parts:
        part.stack[:] = [x for x in part.stack if not any(y in x.filename for y in _MACHINERY)]
        parts += filter(None, [part.__cause__, part.__context__])
    while report.stack and not report.stack[0].filename.startswith("<cell "):
        del report.stack[0]
    try:
        value = str(error)
    except Exception:
        value = "<its __str__ failed>"
    return type(error).__name__, value, "".join(report.format())
