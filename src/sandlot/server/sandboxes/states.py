"""A sandbox's states and transitions. Nothing else sets a state.

    (no row) --begin--> running --decide_end--> ending --finish--> ended, or no row
                         |   ^                    ^
                     pause   run_again            |
                         v   |                    |
                         paused ----decide_end----+

A machine is made before its row, so a machine without a row is an unfinished create or a pooled
one, and is removed. `ending` is recorded before anything is torn down, so an interrupted end is
finished and never mistaken for a death. Each step compares and swaps state and generation.

A pause and a resume are recorded last. Until then the machine may be frozen or running against
what the row says, and whoever finds it so after a failure makes it match the row.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from sandlot.server.errors import WrongState
from sandlot.server.model import Lifecycle, Rest, SandboxRecord, Size, State, System, now
from sandlot.server.store import sandboxes as rows

KILLED = "it was killed on request"


@dataclass(frozen=True, slots=True)
class Run:
    generation: int
    system: System
    size: Size
    end_at: int


def _require(swapped: bool, record: SandboxRecord) -> None:
    if not swapped:
        raise WrongState(f"sandbox {record.id} is no longer {record.state}")


def begin(connection: sa.Connection, record: SandboxRecord) -> None:
    assert record.state is State.RUNNING
    rows.insert(connection, record)


def set_end(connection: sa.Connection, record: SandboxRecord, end_at: int) -> SandboxRecord:
    _require(rows.swap(connection, record, end_at=end_at), record)
    return replace(record, end_at=end_at)


def set_size(connection: sa.Connection, record: SandboxRecord, size: Size) -> SandboxRecord:
    _require(rows.swap(connection, record, cpus=size.cpus, memory_mb=size.memory_mb), record)
    return replace(record, size=size)


def set_network(
    connection: sa.Connection, record: SandboxRecord, sealed: bytes | None, internet: bool | None
) -> SandboxRecord:
    _require(rows.swap(connection, record, network=sealed, allow_internet=internet), record)
    return replace(record, sealed_network=sealed, allow_internet=internet)


def set_lifecycle(
    connection: sa.Connection, record: SandboxRecord, lifecycle: Lifecycle
) -> SandboxRecord:
    end_at = now() if record.state is State.PAUSED else record.end_at
    _require(rows.swap(connection, record, lifecycle=asdict(lifecycle), end_at=end_at), record)
    return replace(record, lifecycle=lifecycle, end_at=end_at)


def pause(connection: sa.Connection, record: SandboxRecord, rest: Rest) -> SandboxRecord:
    assert record.state is State.RUNNING
    paused = replace(record, state=State.PAUSED, rest=rest, end_at=now())
    swapped = rows.swap(connection, record, state=paused.state, rest=rest, end_at=paused.end_at)
    _require(swapped, record)
    return paused


def set_rest(connection: sa.Connection, record: SandboxRecord, rest: Rest) -> SandboxRecord:
    assert record.state is State.PAUSED
    _require(rows.swap(connection, record, rest=rest), record)
    return replace(record, rest=rest)


def run_again(connection: sa.Connection, record: SandboxRecord, run: Run) -> SandboxRecord:
    """After a resume or a rollback."""
    assert record.state in (State.RUNNING, State.PAUSED)
    plain: dict[str, Any] = {"state": State.RUNNING, "rest": None}
    plain |= {"generation": run.generation, "end_at": run.end_at}
    columns = plain | asdict(run.size) | rows.system_columns(run.system)
    _require(rows.swap(connection, record, **columns), record)
    return replace(record, system=run.system, size=run.size, **plain)


def decide_end(connection: sa.Connection, record: SandboxRecord, reason: str) -> SandboxRecord:
    assert record.state in (State.RUNNING, State.PAUSED)
    swapped = rows.swap(
        connection, record, state=State.ENDING, end_reason=reason, idempotency_key=None
    )
    _require(swapped, record)
    return replace(record, state=State.ENDING, end_reason=reason)


def finish(connection: sa.Connection, record: SandboxRecord, reason: str) -> None:
    """Follows the machine's removal. The row stays, emptied, only if it has something to explain.

    `record` may not be ending: a full disk can refuse `decide_end`, and must not stop a kill.
    """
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
