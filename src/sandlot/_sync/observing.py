# Generated from _async/observing.py by scripts/generate. Do not edit.
"""A sandbox's calls about what it has done and used."""

import builtins
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Unpack

from sandlot._shared import http
from sandlot._shared.by_id import by_id
from sandlot._shared.config import ApiParams
from sandlot._shared.network import SandboxEgressEntry
from sandlot._shared.sandboxes import SandboxLogEntry, SandboxMetrics
from sandlot._sync.connection import control
from sandlot._sync.identity import Identity

if TYPE_CHECKING:
    from sandlot._shared.history import TranscriptEntry

_TRANSCRIPT_HINTS = {
    "sandbox_not_found": "It may have ended too long ago. `sandlot history` shows those on record."
}


class Observing(Identity):
    @by_id
    def get_metrics(
        self, start: datetime | None = None, end: datetime | None = None, **opts: Unpack[ApiParams]
    ) -> builtins.list[SandboxMetrics]:
        """Its use of CPU, memory and disk: a sample every 5 s, by default for the last hour."""
        call = self._call("get_metrics", opts)
        span = http.query(start=start and int(start.timestamp()), end=end and int(end.timestamp()))
        return control(
            call,
            "GET",
            self._path(suffix=f"/metrics{span}"),
            lambda reply: [*map(SandboxMetrics._parse, reply)],
        )

    @by_id
    def get_logs(
        self, start: datetime | None = None, **opts: Unpack[ApiParams]
    ) -> builtins.list[SandboxLogEntry]:
        """Its last 1,000 events, oldest first. They outlast a timeout or a death by an hour."""
        call = self._call("get_logs", opts)
        span = http.query(cursor=start and int(start.timestamp() * 1000))
        return control(
            call,
            "GET",
            self._path("/v2", f"/logs{span}"),
            lambda reply: [*map(SandboxLogEntry._parse, reply["logs"])],
        )

    @by_id
    def get_transcript(self, **opts: Unpack[ApiParams]) -> "builtins.list[TranscriptEntry]":
        """Its commands, cells and egress, oldest first. They last while it is in the `History`.

        Raises:
            SandboxException: With the code `failed_precondition`, if it keeps no transcript.
        """
        from sandlot._shared.history import parse_entry

        entries: builtins.list[TranscriptEntry] = []
        token: str | None = None

        def turn_page(headers: Mapping[str, str]) -> None:
            nonlocal token
            token = headers.get("x-next-token")

        while True:
            call = self._call("get_transcript", opts)
            call.hints = _TRANSCRIPT_HINTS
            path = self._path("/sandlot/v1", "/transcript" + http.query(nextToken=token))
            entries += control(
                call, "GET", path, lambda reply: [*map(parse_entry, reply)], on_headers=turn_page
            )
            if not token:
                return entries

    @by_id
    def get_egress_log(self, **opts: Unpack[ApiParams]) -> builtins.list[SandboxEgressEntry]:
        """Its last 1,000 tries to reach out, oldest first, since the server last started."""
        call = self._call("get_egress_log", opts)
        return control(
            call,
            "GET",
            self._path("/sandlot/v1", "/egress"),
            lambda reply: [*map(SandboxEgressEntry._parse, reply)],
        )
