"""One client's sandbox and checkpoints, from their first use until the client or server ends."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandlot import (
    AsyncSandbox,
    LogEntry,
    SandboxNotFoundException,
    SandboxState,
    SandlotException,
    SnapshotInfo,
    UnsupportedException,
)

LEASE_SECONDS = 60
MAX_CHECKPOINTS = 10
_RENEWAL_SECONDS = 10
_RETENTION_SECONDS = 24 * 3600
_RETENTION_RENEWAL_SECONDS = 3600
_START_SECONDS = 30  # many clients give a call up after a minute, whatever its progress
_LATE_CREATE_SECONDS = 3
_CLEANUP_SECONDS = 10
_ENDED = "This session has ended."

_log = logging.getLogger(__name__)


class Refusal(Exception):
    """A tool cannot do as it was asked. The message is for the model."""


@dataclass(frozen=True)
class Source:
    """Where sandboxes come from: `sandbox_id`, or else `AsyncSandbox.create` with the rest."""

    template: str
    sandbox_id: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    copy: Path | None = None
    ignore: str = ""

    @property
    def copied_to(self) -> str | None:
        return f"~/{self.copy.resolve().name or 'root'}" if self.copy else None


async def _snapshot(sandbox: AsyncSandbox) -> tuple[SnapshotInfo, str]:
    """Of its files alone if need be, with a sentence that says so."""
    try:
        return await sandbox.create_snapshot(), ""
    except UnsupportedException:
        why = "this server cannot save memory"
    except SandlotException as error:
        if error.code != "failed_precondition":
            raise
        why = "the running processes could not be saved"
    snapshot = await sandbox.create_snapshot(mode="filesystem")
    return snapshot, f" It has only the files, since {why}. A rollback will lose the variables."


class Workspace:
    def __init__(self, source: Source, pause_after: float | None = None) -> None:
        self._source = source
        self._pause_after = pause_after
        self._sandbox: AsyncSandbox | None = None  # set as soon as there is one to remove
        self._starting: asyncio.Task[AsyncSandbox] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._checkpoints: dict[str, SnapshotInfo] = {}
        self._saving = asyncio.Lock()
        self._closed = False
        self.last_used = time.monotonic()
        self.build_step: str | None = None  # while its template is being built

    async def sandbox(self) -> AsyncSandbox:
        """It is running. A start goes on if this is cancelled, or gives up waiting."""
        if self._closed:
            raise Refusal(_ENDED)
        starting = self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.wait([starting], timeout=_START_SECONDS)
        if starting.cancelled():
            raise Refusal(_ENDED)
        if not starting.done():
            raise Refusal(f"{self.news()} Nothing was run. Call the tool again to go on waiting.")
        try:
            sandbox = starting.result()
        except (SandlotException, OSError) as error:
            self._forget(starting)
            raise Refusal(f"The sandbox could not be started: {error}") from error
        try:
            if (await sandbox.get_info()).state is SandboxState.PAUSED:
                await sandbox.connect(None if self._source.sandbox_id else LEASE_SECONDS)
        except SandboxNotFoundException as error:
            self._forget(starting)
            sequel = "" if self._source.sandbox_id else " The next call starts an empty one."
            if sequel and self._checkpoints:
                sequel += " `rollback` can still bring a checkpoint back."
            message = f"The sandbox has ended, and its files and variables are lost.{sequel}"
            raise Refusal(f"{message} ({error.message})") from error
        return sandbox

    def _forget(self, starting: asyncio.Task[AsyncSandbox]) -> None:
        if self._starting is starting:  # a call beside this one may have begun the next
            self._starting = self._sandbox = None

    def news(self) -> str:
        if self.build_step is not None:
            return (
                f"The template {self._source.template} is being built, which is done once and takes"
                f" some minutes. Now: {self.build_step}."
            )
        return "Running." if self._starting and self._starting.done() else "Starting the sandbox."

    def _on_build_log(self, entry: LogEntry) -> None:
        if entry.kind == "step" or self.build_step is None:
            self.build_step = entry._shown()[:100] if entry.kind == "step" else "starting"

    async def _start(self) -> AsyncSandbox:
        source = self._source
        self._keeper = self._keeper or asyncio.create_task(self._keep())
        if source.sandbox_id:
            is_paused = (
                await AsyncSandbox.get_info(source.sandbox_id)
            ).state is SandboxState.PAUSED
            self._sandbox = await AsyncSandbox.connect(source.sandbox_id, None if is_paused else 0)
            return self._sandbox
        try:
            self._sandbox = sandbox = await AsyncSandbox.create(
                source.template,
                LEASE_SECONDS,
                metadata={"created-by": "sandlot-mcp"},
                # The lease also runs out when a laptop sleeps, which must not cost the work.
                lifecycle={
                    "on_timeout": "pause",
                    "auto_resume": True,
                    "paused_retention": _RETENTION_SECONDS,
                },
                on_build_logs=self._on_build_log,
                **source.options,
            )
        finally:
            self.build_step = None
        if source.copy and source.copied_to:
            try:
                await sandbox.files.upload_dir(source.copy, source.copied_to, ignore=source.ignore)
            except (SandlotException, OSError):
                await self._remove(f"sandbox {sandbox.sandbox_id}", sandbox.kill)
                raise
        return sandbox

    def attach(self) -> None:
        """Has the given sandbox kept alive from now, though no tool has been used yet."""
        self._keeper = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        retained = time.monotonic()
        while True:
            sandbox, now = self._sandbox, time.monotonic()
            with suppress(SandlotException):  # a lasting failure is the next call's to report
                if given := self._source.sandbox_id:
                    await AsyncSandbox._named(given)._prolong(LEASE_SECONDS)
                elif sandbox and not (
                    self._pause_after and now - self.last_used > self._pause_after
                ):
                    await sandbox.connect(LEASE_SECONDS)
                elif sandbox and now - retained > _RETENTION_RENEWAL_SECONDS:
                    await sandbox.set_paused_retention(_RETENTION_SECONDS)
                    retained = now
            await asyncio.sleep(_RENEWAL_SECONDS)

    async def save(self, name: str) -> str:
        """Returns what to tell the model."""
        # Cancelled half-way, it would leave a snapshot that nothing removes.
        return await asyncio.shield(self._save(await self.sandbox(), name))

    async def _save(self, sandbox: AsyncSandbox, name: str) -> str:
        async with self._saving:
            snapshot, notes = await _snapshot(sandbox)
            kept, dropped = self._checkpoints, None
            name = name or str(1 + max((int(each) for each in kept if each.isdecimal()), default=0))
            if name not in kept and len(kept) == MAX_CHECKPOINTS:
                dropped = next(iter(kept))
                notes += f" {dropped!r} was dropped, since only {MAX_CHECKPOINTS} are kept."
            old = kept.pop(dropped or name, None)
            kept[name] = snapshot
            if old:
                await self._delete(old)
            return f"Saved the checkpoint {name!r}.{notes}"

    async def restore(self, name: str | None) -> tuple[str, SnapshotInfo]:
        async with self._saving:
            kept = self._checkpoints
            if (name := name or next(reversed(kept), "")) not in kept:
                known = f"These exist: {', '.join(kept)}." if kept else "None has been made."
                raise Refusal(f"There is no such checkpoint. {known}")
            await (await self.sandbox()).rollback(kept[name])
            return name, kept[name]

    async def _remove(self, what: str, remove: Callable[[], Awaitable[object]]) -> None:
        try:
            await asyncio.wait_for(remove(), _CLEANUP_SECONDS)
        except (SandlotException, TimeoutError) as error:
            _log.warning("%s was not removed: %s", what, getattr(error, "message", "no answer"))

    async def _delete(self, snapshot: SnapshotInfo) -> None:
        what = f"snapshot {snapshot.snapshot_id}"
        await self._remove(what, lambda: AsyncSandbox.delete_snapshot(snapshot))

    async def close(self) -> None:
        self._closed = True
        if self._keeper:
            self._keeper.cancel()
        if starting := self._starting:
            if not self._sandbox and self.build_step is None:  # its id may be on the way
                await asyncio.wait([starting], timeout=_LATE_CREATE_SECONDS)
            starting.cancel()
        async with self._saving:
            removals = [*map(self._delete, self._checkpoints.values())]
            if (sandbox := self._sandbox) and not self._source.sandbox_id:
                removals.append(self._remove(f"sandbox {sandbox.sandbox_id}", sandbox.kill))
            await asyncio.gather(*removals)
            self._checkpoints, self._sandbox = {}, None
