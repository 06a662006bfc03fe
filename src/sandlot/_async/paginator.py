"""Lists that come a page at a time."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, ClassVar, Generic, TypeVar, Unpack

from sandlot._async.connection import configure, control
from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.sandboxes import SandboxInfo, SandboxListOrder, SandboxQuery
from sandlot._shared.secrets import SecretInfo, as_secret_errors
from sandlot._shared.snapshots import SnapshotInfo
from sandlot.exceptions import SandboxException, SandlotException, SecretException

T = TypeVar("T")


class _Paginator(ABC, Generic[T]):
    _operation: ClassVar[str]
    _error: ClassVar[type[SandlotException]]

    def __init__(
        self, limit: int | None = None, next_token: str | None = None, **opts: Unpack[ApiParams]
    ) -> None:
        self.limit = limit
        self._opts = merged({}, opts)
        self._next_token = next_token
        self._has_next = True

    @property
    def has_next(self) -> bool:
        """Whether there is another page to fetch."""
        return self._has_next

    @property
    def next_token(self) -> str | None:
        """Where the next page begins, for a later `list`."""
        return self._next_token

    def _turn_page(self, headers: Mapping[str, str]) -> None:
        self._next_token = headers.get("x-next-token")
        self._has_next = bool(self._next_token)

    async def _get(
        self, call: Call, path: str, parse: Callable[[Any], T], **filters: object
    ) -> list[T]:
        target = path + http.query(**filters, limit=self.limit, nextToken=self._next_token)
        return await control(
            call, "GET", target, lambda reply: [*map(parse, reply)], on_headers=self._turn_page
        )

    @abstractmethod
    async def _page(self, call: Call) -> list[T]: ...

    async def next_items(self, **opts: Unpack[ApiParams]) -> list[T]:
        """Fetches the next page.

        Raises:
            SandboxException: If there is none. For secrets, `SecretException`.
        """
        config = await configure(merged(self._opts, opts), self._operation, None)
        call = Call(config, self._operation)
        if not self._has_next:
            hint = "Check `has_next` first."
            raise call.error(self._error, "No more items to fetch", code="closed", hint=hint)
        return await self._page(call)

    async def __aiter__(self) -> AsyncIterator[T]:
        while self._has_next:
            for info in await self.next_items():
                yield info


class AsyncSandboxPaginator(_Paginator[SandboxInfo]):
    """Iterate over it for every sandbox, or call `next_items` while `has_next` is true."""

    _operation = "Sandbox.list"
    _error = SandboxException

    def __init__(
        self,
        query: SandboxQuery | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        order: SandboxListOrder | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        super().__init__(limit, next_token, **opts)
        self.query = query
        self._order = order

    async def _page(self, call: Call) -> list[SandboxInfo]:
        filters = (self.query or SandboxQuery())._parameters()
        return await self._get(
            call, "/v2/sandboxes", SandboxInfo._parse, **filters, order=self._order
        )


class AsyncSnapshotPaginator(_Paginator[SnapshotInfo]):
    """Iterate over it for every snapshot, or call `next_items` while `has_next` is true."""

    _operation = "Sandbox.list_snapshots"
    _error = SandboxException

    def __init__(
        self,
        sandbox_id: str | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        name: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        super().__init__(limit, next_token, **opts)
        self.sandbox_id = sandbox_id
        self.name = name

    async def _page(self, call: Call) -> list[SnapshotInfo]:
        filters = {"sandboxID": self.sandbox_id or None, "name": self.name or None}
        return await self._get(call, "/snapshots", SnapshotInfo._parse, **filters)


class AsyncSecretPaginator(_Paginator[SecretInfo]):
    """Iterate over it for every secret, or call `next_items` while `has_next` is true."""

    _operation = "Secret.list"
    _error = SecretException

    async def _page(self, call: Call) -> list[SecretInfo]:
        with as_secret_errors():
            return await self._get(call, "/secrets", SecretInfo._parse)
