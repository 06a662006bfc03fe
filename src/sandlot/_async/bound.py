"""Classes whose calls are made on the class, which `Sandlot` binds to a server."""

from typing import ClassVar

from sandlot._async.connection import configure, control, no_result
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged


class AsyncBound:
    _bound: ClassVar[ApiParams] = {}

    @classmethod
    async def _call(cls, operation: str, opts: ApiParams) -> Call:
        return Call(await configure(merged(cls._bound, opts), operation, None), operation)


async def removed(call: Call, path: str) -> bool:
    """True if there was something, or if a try whose answer was lost may have found it."""
    try:
        await control(call, "DELETE", path, no_result)
    except call.missing:
        return call.may_have_acted
    return True
