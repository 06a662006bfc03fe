# Generated from _async/bound.py by scripts/generate. Do not edit.
"""Classes whose calls are made on the class, which `Sandlot` binds to a server."""

from typing import ClassVar

from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._sync.connection import configure, control, no_result


class Bound:
    _bound: ClassVar[ApiParams] = {}

    @classmethod
    def _call(cls, operation: str, opts: ApiParams) -> Call:
        return Call(configure(merged(cls._bound, opts), operation, None), operation)


def removed(call: Call, path: str) -> bool:
    """True if there was something, or if a try whose answer was lost may have found it."""
    try:
        control(call, "DELETE", path, no_result)
    except call.missing:
        return call.may_have_acted
    return True
