# Generated from _async/events.py by scripts/generate. Do not edit.
"""The audit log: what has happened, and what happens next."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Self, Unpack

from sandlot._shared import events, http
from sandlot._shared.call import Busy, Call
from sandlot._shared.config import ApiParams, ConnectionConfig, merged
from sandlot._shared.events import EventInfo, EventTypes
from sandlot._sync.bound import Bound
from sandlot._sync.connection import read_json, send
from sandlot._sync.native.backend import sleep
from sandlot._sync.net.stream import Stream
from sandlot._sync.paginator import _Paginator
from sandlot.exceptions import SandboxException

_OPERATION = "Events.stream"
_LONGEST_WAIT = 30  # that the server allows
_NAP = 0.1


def _batch(reply: Any) -> tuple[list[EventInfo], int]:
    return [*map(EventInfo._parse, reply["events"])], int(reply["cursor"])


class EventStream:
    """Iterate over it for each event as it comes, oldest first, until it is closed.

    It has one reader at a time, and holds no connection between reads. If a read raises or is
    cancelled, the next goes on where that was.
    """

    def __init__(self, config: ConnectionConfig, filters: Mapping[str, object]) -> None:
        self._config = config
        self._filters = filters
        self._held: deque[EventInfo] = deque()
        self._fetched = 0
        self._closed = False
        self._waiting_on: Stream | None = None

    @property
    def cursor(self) -> int:
        """The `after` with which another stream would give what this one has not yet."""
        return self._held[0].id - 1 if self._held else self._fetched

    def close(self) -> None:
        """Ends the loop over it, at once if that is waiting in another thread or task."""
        self._closed = True
        if stream := self._waiting_on:
            stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> EventInfo:
        while not (self._held or self._closed):
            self._fetch(self._fetched, waits=True)
            if not self._held:
                self._rest(_NAP)  # a server that is stopping answers without waiting
        if self._closed:
            raise StopIteration
        return self._held.popleft()

    def _fetch(self, after: int | None, waits: bool) -> None:
        call = Call(self._config, _OPERATION)
        while not self._closed:
            # Well within the silence at which the connection would be given up.
            wait = min((call.patience() or float("inf")) / 2, _LONGEST_WAIT) if waits else 0
            try:
                found, self._fetched = self._ask(call, after, round(wait, 3))
            except (http.Broken, Busy) as problem:
                if not self._closed:
                    self._rest(call.delay_after(problem))
                waits = False  # a quick answer gives the next break all its retries
            else:
                self._held.extend(found)
                return

    def _ask(self, call: Call, after: int | None, wait: float) -> tuple[list[EventInfo], int]:
        config = self._config
        target = "/sandlot/v1/events/next" + http.query(after=after, wait=wait, **self._filters)
        headers = {**config.headers, "x-api-key": config.api_key}
        try:
            response = send(call, config._api_route, "GET", target, headers, b"", self._watch)
        finally:
            self._waiting_on = None  # before the connection can go to another call
        return read_json(call, response, _batch)

    def _watch(self, stream: Stream) -> None:
        self._waiting_on = stream
        if self._closed:
            stream.close()

    def _rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._closed and (left := end - time.monotonic()) > 0:
            sleep(min(left, _NAP))


class EventPaginator(_Paginator[EventInfo]):
    """Iterate over it for every event, or call `next_items` while `has_next` is true."""

    _operation = "Events.list"
    _error = SandboxException

    def __init__(
        self,
        types: EventTypes | None = None,
        subject_id: str | None = None,
        all_teams: bool = False,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        super().__init__(limit, next_token, **opts)
        self._wanted = events.listed(types), subject_id, all_teams

    def _page(self, call: Call) -> list[EventInfo]:
        filters = events.filters(call, *self._wanted)
        return self._get(call, "/sandlot/v1/events", EventInfo._parse, **filters)


class Events(Bound):
    """The team's events. Both calls take `ApiParams`, and these filters:

    - `types`: such as `sandbox.ended`, or families such as `sandbox`. By default all.
    - `subject_id`: the id of the sandbox, build, key or other thing concerned.
    - `all_teams`: needs an administrator's key.
    """

    @classmethod
    def stream(
        cls,
        *,
        after: int | None = None,
        types: EventTypes | None = None,
        subject_id: str | None = None,
        all_teams: bool = False,
        **opts: Unpack[ApiParams],
    ) -> EventStream:
        """Gives each event from the moment that this returns, however late the stream is read.

        It misses and repeats none across a broken connection or a restart of the server, for which
        it waits as long as `retries` and `request_timeout` allow.

        Args:
            after: Starts after this event's `id` or stream's `cursor`. 0 is the start of the log.

        Raises:
            InvalidArgumentException: For an unknown type, or a cursor beyond the newest event.
        """
        call = cls._call(_OPERATION, opts)
        filters = events.filters(call, events.listed(types), subject_id, all_teams)
        stream = EventStream(call.config, filters)
        stream._fetch(after, waits=False)
        return stream

    @classmethod
    def list(
        cls,
        *,
        types: EventTypes | None = None,
        subject_id: str | None = None,
        all_teams: bool = False,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> EventPaginator:
        """Lists the audit log, newest first, in pages of `limit`: 100 at most."""
        options = merged(cls._bound, opts)
        return EventPaginator(types, subject_id, all_teams, limit, next_token, **options)
