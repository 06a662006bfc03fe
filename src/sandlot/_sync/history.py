# Generated from _async/history.py by scripts/generate. Do not edit.
"""Sandboxes that have ended."""

import builtins
from datetime import datetime
from typing import Unpack

from sandlot._shared import history, http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.history import EndedSandbox, HistoryQuery, HistoryTotal
from sandlot._shared.teams import named
from sandlot._sync.bound import Bound
from sandlot._sync.connection import control
from sandlot._sync.paginator import _Paginator
from sandlot.exceptions import SandboxException, SandboxNotFoundException

_PATH = "/sandlot/v1/history"
_HINTS = {"sandbox_not_found": "It may not have ended. `sandlot history` shows those that have."}


class HistoryPaginator(_Paginator[EndedSandbox]):
    """Iterate over it for every sandbox, or call `next_items` while `has_next` is true."""

    _operation = "History.list"
    _error = SandboxException

    def __init__(
        self,
        query: HistoryQuery | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        super().__init__(limit, next_token, **opts)
        self.query = query

    def _page(self, call: Call) -> list[EndedSandbox]:
        filters = history.filters(call, self.query)
        return self._get(call, _PATH, EndedSandbox._parse, **filters)


class History(Bound):
    """The team's ended sandboxes, for the server's `history_days`. Each call takes `ApiParams`."""

    @classmethod
    def list(
        cls,
        query: HistoryQuery | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> HistoryPaginator:
        """Lists them, the last to end first, in pages of `limit`: 100 at most."""
        return HistoryPaginator(query, limit, next_token, **merged(cls._bound, opts))

    @classmethod
    def get_info(cls, sandbox_id: str, **opts: Unpack[ApiParams]) -> EndedSandbox:
        """Its template's build, why it ended, and what it used.

        Raises:
            SandboxNotFoundException: If it has not ended, or ended too long ago.
        """
        call = cls._call("History.get_info", opts)
        call.sandbox_id, call.missing, call.hints = sandbox_id, SandboxNotFoundException, _HINTS
        if named(call, sandbox_id, "a sandbox's id") == "totals":  # which is another route
            raise call.error(SandboxNotFoundException, "sandbox totals is not in the history")
        return control(call, "GET", f"{_PATH}/{sandbox_id}", EndedSandbox._parse)

    @classmethod
    def get_totals(
        cls, by: str | None = None, query: HistoryQuery | None = None, **opts: Unpack[ApiParams]
    ) -> builtins.list[HistoryTotal]:
        """Adds them up for each value of the metadata's key `by`, or without it, all in one.

        Most CPU seconds come first, and there are at most 10,000.
        """
        call = cls._call("History.get_totals", opts)
        by = history.checked_name(call, by, "by")
        target = f"{_PATH}/totals" + http.query(by=by, **history.filters(call, query))
        return control(call, "GET", target, lambda reply: [*map(HistoryTotal._parse, reply)])

    @classmethod
    def prune(cls, ended_before: datetime, **opts: Unpack[ApiParams]) -> int:
        """Erases every team's that ended before then, with their transcripts, and counts them.

        It needs an administrator's key, and is refused with the option `team`.
        """
        call = cls._call("History.prune", opts)
        if call.config.team:
            message = f"a prune erases every team's history, not only that of {call.config.team}"
            raise call.invalid(message, hint='If that is meant, pass `team=""`.')
        call.holds_on = True
        target = _PATH + http.query(
            endedBefore=history.checked_time(call, ended_before, "ended_before")
        )
        return control(call, "DELETE", target, lambda reply: int(reply["sandboxes"]))
