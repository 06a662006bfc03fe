"""Which sandbox an object stands for, and on which server. Its calls are built on this."""

from typing import Any, ClassVar, Self

from sandlot._async.connection import configure
from sandlot._async.link import AsyncLink
from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, ConnectionConfig, merged
from sandlot._shared.previews import Previews
from sandlot._shared.sandboxes import whole
from sandlot.exceptions import SandboxNotFoundException


def parse_opened(config: ConnectionConfig, reply: Any) -> dict[str, Any]:
    """The arguments for a sandbox's `__init__`."""
    sandbox_id, token = reply["sandboxID"], reply["envdAccessToken"]
    if not (sandbox_id.isalnum() and token.isprintable()):
        raise ValueError("these go into headers")
    return {
        "link": AsyncLink(config, sandbox_id, token, reply["grpcPort"], reply["grpcMark"]),
        "domain": reply["domain"] or config.domain,
        "traffic_token": reply["trafficAccessToken"],
        "previews": Previews.parse(reply),
    }


class AsyncIdentity:
    default_sandbox_timeout: ClassVar[int] = 300
    _bound: ClassVar[ApiParams] = {}

    def __init__(self, *args: object, **opened: Any) -> None:
        """For `create` and `connect` to call. A subclass passes on what it is given."""
        if args or opened.keys() != {"link", "domain", "traffic_token", "previews"}:
            name = type(self).__name__
            raise TypeError(f"use {name}.create() or {name}.connect(sandbox_id)")
        self._link: AsyncLink = opened["link"]
        self._id: str = self._link.sandbox_id
        self._domain: str = opened["domain"]
        self._traffic_token: str = opened["traffic_token"]
        self._previews: Previews = opened["previews"]

    @classmethod
    def _named(cls, sandbox_id: str) -> Self:
        """One that is known by its id alone."""
        self = object.__new__(cls)
        self._id = sandbox_id
        return self

    async def _call(self, name: str, opts: ApiParams) -> Call:
        operation, link = f"Sandbox.{name}", getattr(self, "_link", None)
        if link and not opts:
            config = link.config
        else:
            options = link.config.get_api_params(**opts) if link else merged(self._bound, opts)
            config = await configure(options, operation, self._id)
        call = Call(config, operation, self._id, missing=SandboxNotFoundException)
        if not (isinstance(self._id, str) and self._id.strip(".") and self._id.isprintable()):
            raise call.invalid(f"{self._id!r} is not a sandbox's id")
        return call

    def _path(self, prefix: str = "", suffix: str = "") -> str:
        return f"{prefix}/sandboxes/{http.segment(self._id)}{suffix}"

    @classmethod
    def _lifetime(cls, timeout: float | None) -> float:
        return cls.default_sandbox_timeout if timeout is None else whole(timeout)

    def _seen_running(self) -> None:
        if hasattr(self, "_link"):
            self._link.seen_running()
