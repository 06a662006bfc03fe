"""A sandbox's states and transitions. Nothing else sets a state.

    (no row) --begin--> running --decide_end--> ending --finish--> ended, or no row
                         |   ^                    ^
                     pause   run_again            |
                         v   |                    |
                         paused ----decide_end----+

A machine is made before its row, so a machine without a row is an unfinished create or a pooled
one, and is removed. `ending` is recorded before anything is torn down, so an interrupted end is
finished and never mistaken for a death. Each step compares and swaps state and generation.

In a cluster, a paused sandbox that has an archive passes between nodes by `release` and `take`.

A pause and a resume are recorded last. Until then the machine may be frozen or running against
what the row says, and whoever finds it so after a failure makes it match the row.

Each step that a caller could care about adds its event in the same transaction.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from sandlot.server.errors import WrongState
from sandlot.server.model import (
    NO_NODE,
    SECOND,
    Lifecycle,
    Rest,
    SandboxRecord,
    Size,
    Spent,
    State,
    System,
    Tally,
    now,
)
from sandlot.server.records import EndedSandbox, EndKind, EventType
from sandlot.server.store import events, history, usage
from sandlot.server.store import sandboxes as rows
from sandlot.server.store.schema import storable

KILLED = "it was killed on request"
TIMED_OUT = "it reached its timeout"
EXPIRED = "it was paused for longer than its retention"
LOST = "its files were removed from the host, outside Sandlot"
_NODE_LOST = "its node was lost: "
_KINDS = {
    KILLED: EndKind.KILLED,
    TIMED_OUT: EndKind.TIMEOUT,
    EXPIRED: EndKind.EXPIRED,
    LOST: EndKind.LOST,
}


@dataclass(frozen=True, slots=True)
class Run:
    generation: int
    system: System
    size: Size
    end_at: int


def _require(swapped: bool, record: SandboxRecord) -> None:
    if not swapped:
        raise WrongState(f"sandbox {record.id} is no longer {record.state}")


def node_lost(node: str) -> str:
    return f"{_NODE_LOST}{node} stopped answering"


def kind_of(reason: str) -> EndKind:
    return EndKind.LOST if reason.startswith(_NODE_LOST) else _KINDS.get(reason, EndKind.DIED)


def _note(connection: sa.Connection, kind: EventType, record: SandboxRecord, **data: Any) -> None:
    events.add(connection, kind, record.team_id, record.id, data)


def _described(record: SandboxRecord) -> dict[str, Any]:
    built = {"templateID": record.template.id, "buildID": record.system.build.id}
    return (
        built | {"alias": record.template.name, "metadata": record.metadata} | _sized(record.size)
    )


def _sized(size: Size) -> dict[str, Any]:
    return {"cpuCount": size.cpus, "memoryMB": size.memory_mb}


def _tally_at(record: SandboxRecord, time: int) -> Tally:
    """With its running time up to then."""
    ran = max(0, time - record.running_since) if record.rest is None else 0
    return replace(record.tally, run_time=record.tally.run_time + ran)


def _with(tally: Tally, spent: Spent) -> Tally:
    return replace(tally, **asdict(Spent(tally.cpu_ns, tally.peak_memory) + spent))


def begin(connection: sa.Connection, record: SandboxRecord, parent: str | None = None) -> None:
    """`parent` is the sandbox that it is a fork of."""
    assert record.state is State.RUNNING
    rows.insert(connection, record)
    usage.settle(connection)
    data = _described(record) | {"endAt": events.moment(record.end_at), "forkOf": parent}
    data["isolation"] = record.system.isolation
    _note(connection, EventType.SANDBOX_CREATED, record, **data)


def add_spent(connection: sa.Connection, record: SandboxRecord, spent: Spent) -> SandboxRecord:
    tally = _with(record.tally, spent)
    _require(rows.swap(connection, record, tally=asdict(tally)), record)
    return replace(record, tally=tally)


def set_end(connection: sa.Connection, record: SandboxRecord, end_at: int) -> SandboxRecord:
    _require(rows.swap(connection, record, end_at=end_at), record)
    _note(connection, EventType.SANDBOX_UPDATED, record, endAt=events.moment(end_at))
    return replace(record, end_at=end_at)


def set_size(connection: sa.Connection, record: SandboxRecord, size: Size) -> SandboxRecord:
    _require(rows.swap(connection, record, cpus=size.cpus, memory_mb=size.memory_mb), record)
    usage.settle(connection)
    if size != record.size:
        _note(connection, EventType.SANDBOX_UPDATED, record, **_sized(size))
    return replace(record, size=size)


def set_network(
    connection: sa.Connection, record: SandboxRecord, sealed: bytes | None, internet: bool | None
) -> SandboxRecord:
    _require(rows.swap(connection, record, network=sealed, allow_internet=internet), record)
    _note(connection, EventType.SANDBOX_UPDATED, record, allowInternetAccess=internet is not False)
    return replace(record, sealed_network=sealed, allow_internet=internet)


def set_lifecycle(
    connection: sa.Connection, record: SandboxRecord, lifecycle: Lifecycle
) -> SandboxRecord:
    end_at = now() if record.state is State.PAUSED else record.end_at
    _require(rows.swap(connection, record, lifecycle=asdict(lifecycle), end_at=end_at), record)
    _note(connection, EventType.SANDBOX_UPDATED, record, pausedRetentionSeconds=lifecycle.retention)
    return replace(record, lifecycle=lifecycle, end_at=end_at)


def pause(
    connection: sa.Connection, record: SandboxRecord, rest: Rest, moving: bool = False
) -> SandboxRecord:
    assert record.state is State.RUNNING
    plain: dict[str, Any] = {"state": State.PAUSED, "rest": rest, "end_at": now()}
    plain["resume_until"] = record.end_at if moving else None
    tally = _tally_at(record, plain["end_at"])
    _require(rows.swap(connection, record, tally=asdict(tally), **plain), record)
    _note(connection, EventType.SANDBOX_PAUSED, record, memory=rest is not Rest.STOPPED)
    return replace(record, tally=tally, **plain)


def set_rest(connection: sa.Connection, record: SandboxRecord, rest: Rest) -> SandboxRecord:
    assert record.state is State.PAUSED
    _require(rows.swap(connection, record, rest=rest), record)
    return replace(record, rest=rest)


def set_archive(connection: sa.Connection, record: SandboxRecord, digest: str) -> SandboxRecord:
    assert record.state is State.PAUSED
    _require(rows.swap(connection, record, archive=digest), record)
    return replace(record, archive=digest)


def stay_paused(connection: sa.Connection, record: SandboxRecord) -> SandboxRecord:
    """It was being moved, and cannot be resumed. Its retention begins now."""
    changed: dict[str, Any] = {"resume_until": None, "end_at": now()}
    _require(rows.swap(connection, record, **changed), record)
    return replace(record, **changed)


def release(connection: sa.Connection, record: SandboxRecord) -> None:
    """No node has it then, until one takes it."""
    assert record.state is State.PAUSED
    assert record.archive
    _require(rows.swap(connection, record, node=NO_NODE, expires_at=record.expires_at), record)


def take(connection: sa.Connection, sandbox_id: str, node: str) -> SandboxRecord | None:
    """None unless it was on no node."""
    record = rows.get(connection, sandbox_id)
    if (
        record
        and record.node == NO_NODE
        and rows.swap(connection, record, node=node, expires_at=None)
    ):
        return rows.get(connection, sandbox_id)  # another node may have had it in between
    return None


def write_off(connection: sa.Connection, node: str) -> None:
    """Of a lost node's sandboxes, those that are in the blob store live on."""
    for record in rows.unended(connection, node):
        if record.archive and record.state is State.PAUSED:
            release(connection, record)
        else:
            finish(connection, record, record.end_reason or node_lost(node), Spent())


def run_again(
    connection: sa.Connection, record: SandboxRecord, run: Run, snapshot_id: str | None = None
) -> SandboxRecord:
    """After a resume, or a rollback to that snapshot."""
    assert record.state in (State.RUNNING, State.PAUSED)
    plain: dict[str, Any] = {
        "state": State.RUNNING,
        "rest": None,
        "archive": None,
        "resume_until": None,
    }
    plain |= {"generation": run.generation, "end_at": run.end_at}
    columns = plain | asdict(run.size) | rows.system_columns(run.system)
    tally = replace(record.tally, resumed_at=now()) if record.rest else record.tally
    _require(rows.swap(connection, record, tally=asdict(tally), **columns), record)
    usage.settle(connection)
    if record.rest:
        data = _sized(run.size) | {"endAt": events.moment(run.end_at)}
        _note(connection, EventType.SANDBOX_RESUMED, record, **data)
    if snapshot_id:
        _note(connection, EventType.SANDBOX_ROLLED_BACK, record, snapshotID=snapshot_id)
    return replace(record, system=run.system, size=run.size, tally=tally, **plain)


def decide_end(connection: sa.Connection, record: SandboxRecord, reason: str) -> SandboxRecord:
    assert record.state in (State.RUNNING, State.PAUSED)
    reason = storable(reason)
    swapped = rows.swap(
        connection, record, state=State.ENDING, end_reason=reason, idempotency_key=None
    )
    _require(swapped, record)
    return replace(record, state=State.ENDING, end_reason=reason)


def _put_on_record(
    connection: sa.Connection, record: SandboxRecord, reason: str, spent: Spent
) -> None:
    time, kind = now(), kind_of(reason)
    tally = _with(_tally_at(record, time), spent)
    ended = EndedSandbox(
        id=record.id,
        team_id=record.team_id,
        template_id=record.template.id,
        template_name=record.template.name,
        build_id=record.system.build.id,
        cpus=record.size.cpus,
        memory_mb=record.size.memory_mb,
        started_at=record.started_at,
        ended_at=time,
        kind=kind.value,
        reason=reason,
        run_time=tally.run_time,
        cpu_ns=tally.cpu_ns,
        peak_memory=tally.peak_memory,
        transcript=record.transcript,
        metadata=record.metadata,
    )
    history.insert(connection, ended)
    data = _described(record) | {
        "endKind": kind,
        "endReason": reason,
        "runSeconds": round(tally.run_time / SECOND, 3),
        "cpuSeconds": round(tally.cpu_ns / 1e9, 3),
        "peakMemoryBytes": tally.peak_memory,
    }
    _note(connection, EventType.SANDBOX_ENDED, record, **data)


def finish(connection: sa.Connection, record: SandboxRecord, reason: str, spent: Spent) -> None:
    """Follows the machine's removal. The row stays, emptied, only if it has something to explain.

    `record` may not be ending: a full disk can refuse `decide_end`, and must not stop a kill.
    """
    _put_on_record(connection, record, reason := storable(reason), spent)
    if reason == KILLED:
        _require(rows.delete(connection, record), record)
        return
    emptied: dict[str, object] = {"env": {}} | dict.fromkeys(
        ("idempotency_key", "request_digest", "network")
    )
    swapped = rows.swap(
        connection, record, state=State.ENDED, end_reason=reason, end_at=now(), **emptied
    )
    _require(swapped, record)
    rows.delete_metadata(connection, record.id)
