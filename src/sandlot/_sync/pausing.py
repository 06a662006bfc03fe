# Generated from _async/pausing.py by scripts/generate. Do not edit.
"""A sandbox's calls about being paused. `connect` resumes it."""

from typing import Unpack

from sandlot._shared.by_id import by_id
from sandlot._shared.config import ApiParams
from sandlot._shared.lifecycle import SnapshotMode, checked_retention, keeps_memory
from sandlot._sync.connection import as_json, control, no_result
from sandlot._sync.identity import Identity
from sandlot.exceptions import (
    InvalidArgumentException,
    SandboxException,
    ServiceBusyException,
)

_HINTS = {"unsupported": "Leave out `hibernate`, and it keeps its memory while the host stays up."}


class Pausing(Identity):
    @by_id
    def pause(
        self,
        keep_memory: bool | None = None,
        *,
        mode: SnapshotMode | None = None,
        strict: bool = False,
        hibernate: bool = False,
        **opts: Unpack[ApiParams],
    ) -> bool:
        """Stops it and its timeout until `connect`. False if it was already paused.

        It is frozen at once, and the server moves its memory to disk some seconds later.

        Args:
            keep_memory: E2B's old spelling of `mode`: False is "filesystem".
            mode: By default "full". "filesystem" ends its processes, and keeps only its files.
            strict: Raises `ServiceBusyException` in place of pausing one that does not answer.
            hibernate: Waits until its memory is on disk. One that was only frozen gives True.

        Raises:
            UnsupportedException: For `hibernate`, if the server cannot save memory.
            SandboxException: If this sandbox's memory cannot be saved. It then stays frozen.
        """
        call = self._call("pause", opts)
        try:
            memory = keeps_memory(mode, keep_memory)
        except InvalidArgumentException as error:
            raise call.claim(error) from None
        body = {
            "memory": memory,
            "requireHealthyGuest": strict or None,
            "hibernate": hibernate or None,
        }
        call.hints = _HINTS
        call.expect_silence()
        try:
            control(call, "POST", self._path(suffix="/pause"), no_result, body)
        except SandboxException as error:
            if error.code == "guest_unresponsive":
                hint = "It is still running. Without `strict`, it is paused as it is."
                raise call.error(ServiceBusyException, error.message, hint=hint) from None
            if error.code != "already_paused":
                raise
            return call.may_have_acted
        return True

    @by_id
    def beta_pause(
        self,
        keep_memory: bool | None = None,
        *,
        mode: SnapshotMode | None = None,
        **opts: Unpack[ApiParams],
    ) -> bool:
        """E2B's old name for `pause`."""
        return self.pause(keep_memory, mode=mode, **opts)

    @by_id
    def set_paused_retention(self, paused_retention: int | None, **opts: Unpack[ApiParams]) -> None:
        """Has it deleted once it has been paused for that many seconds, or with None, never.

        If it is paused, the time counts from now.

        Raises:
            InvalidArgumentException: If that is under 1 s or over 100 years.
        """
        call = self._call("set_paused_retention", opts)
        try:
            body = as_json(call, {"pausedRetentionSeconds": checked_retention(paused_retention)})
        except InvalidArgumentException as error:
            raise call.claim(error) from None
        control(call, "PUT", self._path(suffix="/paused-retention"), no_result, body)
