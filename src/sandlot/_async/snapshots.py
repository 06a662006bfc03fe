"""A sandbox's calls that save it as it is, copy it, or take it back."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from sandlot._async.connection import configure, control, no_result
from sandlot._async.identity import AsyncIdentity, parse_opened
from sandlot._async.paginator import AsyncSnapshotPaginator
from sandlot._shared import failures, http
from sandlot._shared.by_id import by_id, dual
from sandlot._shared.call import Busy, Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.lifecycle import SnapshotMode, keeps_memory
from sandlot._shared.snapshots import SnapshotInfo
from sandlot.exceptions import InvalidArgumentException, NotFoundException, SandboxNotFoundException

if TYPE_CHECKING:
    from sandlot._async.sandbox import AsyncSandbox

_MAX_FORKS = 100
_HINTS = {"unsupported": 'To keep only its files, pass mode="filesystem".'}


def _saving(call: Call, mode: SnapshotMode | None) -> dict[str, object]:
    call.hints = _HINTS
    call.expect_silence()
    try:
        return {"memory": keeps_memory(mode)}
    except InvalidArgumentException as error:
        raise call.claim(error) from None


def _id_of(call: Call, snapshot: SnapshotInfo | str) -> str:
    found = snapshot.snapshot_id if isinstance(snapshot, SnapshotInfo) else snapshot
    if not (isinstance(found, str) and found.strip(".") and found.isprintable()):
        raise call.invalid(f"{found!r} is not a snapshot's id or name")
    return found


def _forks(call: Call, reply: Any) -> list[dict[str, Any] | Exception]:
    def outcome(each: Any) -> dict[str, Any] | Exception:
        if not (error := each.get("error")):
            return parse_opened(call.config, each["sandbox"])
        # The source was found, so a 404 here is about something else.
        own = Call(call.config, call.operation, call.sandbox_id)
        failure = failures.from_response(own, error["code"], {}, json.dumps(error).encode())
        return failure.error if isinstance(failure, Busy) else failure

    return [*map(outcome, reply)]


class AsyncSnapshotting(AsyncIdentity):
    @by_id
    async def create_snapshot(
        self,
        name: str | None = None,
        *,
        mode: SnapshotMode | None = None,
        **opts: Unpack[ApiParams],
    ) -> SnapshotInfo:
        """Saves it as it is now, for `create` or `rollback`. The snapshot outlasts it.

        It stands still meanwhile, and then its commands, terminals and watches go on.

        Args:
            name: Can be given in place of the id. A snapshot that has it already is replaced.
            mode: By default "full". "filesystem" saves only its files.

        Raises:
            UnsupportedException: For "full", if the server cannot save memory.
            SandboxException: If it is paused, or its memory cannot be saved.
        """
        call = await self._call("create_snapshot", opts)
        body = {"name": name, **_saving(call, mode)}
        path = self._path(suffix="/snapshots")
        return await control(call, "POST", path, SnapshotInfo._parse, body)

    @classmethod
    def _list_any_snapshots(
        cls,
        sandbox_id: str | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        name: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> AsyncSnapshotPaginator:
        """Lists the snapshots of one sandbox or of all, newest first, in pages of `limit`."""
        options = merged(cls._bound, opts)
        return AsyncSnapshotPaginator(sandbox_id, limit, next_token, name, **options)

    def _list_own_snapshots(
        self,
        limit: int | None = None,
        next_token: str | None = None,
        name: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> AsyncSnapshotPaginator:
        """Lists its snapshots, newest first, in pages of `limit`: 100 at most.

        `name` keeps those with that name or id. On the class, `sandbox_id` comes first, and
        without it every sandbox's are listed.
        """
        options = self._link.config.get_api_params(**opts)
        return AsyncSnapshotPaginator(self._id, limit, next_token, name, **options)

    list_snapshots = dual(_list_any_snapshots, _list_own_snapshots)

    @classmethod
    async def delete_snapshot(
        cls, snapshot_id: SnapshotInfo | str, **opts: Unpack[ApiParams]
    ) -> bool:
        """Deletes a snapshot, given itself, its id or its name. False if there was none."""
        operation = "Sandbox.delete_snapshot"
        call = Call(await configure(merged(cls._bound, opts), operation, None), operation)
        path = f"/templates/{http.segment(_id_of(call, snapshot_id))}"
        try:
            await control(call, "DELETE", path, no_result)
        except NotFoundException:
            return call.may_have_acted
        return True

    @by_id
    async def fork(
        self,
        timeout: int | None = None,
        count: int | None = None,
        *,
        mode: SnapshotMode | None = None,
        **opts: Unpack[ApiParams],
    ) -> "list[AsyncSandbox | Exception]":
        """Starts copies of it as it is now. Each result is a sandbox, or why that one failed.

        It goes on as after `create_snapshot`. In a copy, `commands.connect(pid)` reaches a command.

        Args:
            timeout: Seconds that each copy lasts: 300.
            count: From 1, the default, to 100.
            mode: By default "full". With "filesystem", the copies start from its files alone.

        Raises:
            UnsupportedException: For "full", if the server cannot save memory.
            SandboxException: If it is paused, or its memory cannot be saved.
        """
        call = await self._call("fork", opts)
        if count is not None and (type(count) is not int or not 1 <= count <= _MAX_FORKS):
            raise call.invalid(f"count must be a whole number from 1 to {_MAX_FORKS}")
        body = {"count": count, "timeout": self._lifetime(timeout), **_saving(call, mode)}
        call.holds_on = True
        forks = await control(call, "POST", self._path(suffix="/fork"), partial(_forks, call), body)
        kind = cast("type[AsyncSandbox]", type(self))
        return [each if isinstance(each, Exception) else kind(**each) for each in forks]

    @by_id
    async def rollback(self, snapshot: SnapshotInfo | str, **opts: Unpack[ApiParams]) -> None:
        """Takes its files and processes back to a snapshot, given itself, its id or its name.

        It keeps its id, size, metadata, network and end, and runs afterwards even if it was paused.
        Volumes are not taken back. Handles from before are void: use `commands.connect(pid)`.

        Raises:
            NotFoundException: With the code `snapshot_not_found`. Nothing changes.
        """
        call = await self._call("rollback", opts)
        body = {"snapshotID": _id_of(call, snapshot)}
        call.expect_silence()
        try:
            await control(call, "POST", self._path("/sandlot/v1", "/rollback"), no_result, body)
        except SandboxNotFoundException as error:
            if not error.message.startswith("snapshot "):
                raise
            hint = "`sandlot snapshot list` shows those that exist."
            raise call.error(
                NotFoundException,
                error.message,
                code="snapshot_not_found",
                hint=hint,
                status_code=404,
            ) from None
