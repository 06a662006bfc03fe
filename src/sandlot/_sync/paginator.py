# Generated from _async/paginator.py by scripts/generate. Do not edit.
"""Lists that come a page at a time."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.sandboxes import SandboxInfo, SandboxListOrder, SandboxQuery
from sandlot._sync.connection import configure, control
from sandlot.exceptions import SandboxException

_OPERATION = "Sandbox.list"


def _page(reply: Any) -> list[SandboxInfo]:
    return [*map(SandboxInfo._parse, reply)]


class SandboxPaginator:
    """Iterate over it for every sandbox, or call `next_items` while `has_next` is true."""

    def __init__(
        self,
        query: SandboxQuery | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        order: SandboxListOrder | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        self.query = query
        self.limit = limit
        self._order = order
        self._opts = merged({}, opts)
        self._next_token = next_token
        self._has_next = True

    @property
    def has_next(self) -> bool:
        """Whether there is another page to fetch."""
        return self._has_next

    @property
    def next_token(self) -> str | None:
        """Where the next page begins, for a later `Sandbox.list`."""
        return self._next_token

    def _turn_page(self, headers: Mapping[str, str]) -> None:
        self._next_token = headers.get("x-next-token")
        self._has_next = bool(self._next_token)

    def next_items(self, **opts: Unpack[ApiParams]) -> list[SandboxInfo]:
        """Fetches the next page.

        Raises:
            SandboxException: If there is none.
        """
        call = Call(configure(merged(self._opts, opts), _OPERATION, None), _OPERATION)
        if not self._has_next:
            hint = "Check `has_next` first."
            raise call.error(SandboxException, "No more items to fetch", code="closed", hint=hint)
        filters = (self.query or SandboxQuery())._parameters()
        paging = {"limit": self.limit, "nextToken": self._next_token, "order": self._order}
        target = "/v2/sandboxes" + http.query(**filters, **paging)
        return control(call, "GET", target, _page, on_headers=self._turn_page)

    def __iter__(self) -> Iterator[SandboxInfo]:
        while self._has_next:
            for info in self.next_items():
                yield info
