"""A sandbox's states and transitions. Nothing else sets a state.

    (no row) --begin--> running --decide_end--> ending --finish--> ended, or no row

A machine is made before its row, so a machine without a row is an unfinished create or a pooled
one, and is removed. `ending` is recorded before anything is torn down, so an interrupted end is
finished and never mistaken for a death. Each step compares and swaps state and generation.
"""

from dataclasses import replace

import sqlalchemy as sa

from sandlot.server.errors import WrongState
from sandlot.server.model import SandboxRecord, Size, State, now
from sandlot.server.store import sandboxes as rows

KILLED = "it was killed on request"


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


def decide_end(connection: sa.Connection, record: SandboxRecord, reason: str) -> SandboxRecord:
    assert record.state is State.RUNNING
    swapped = rows.swap(
        connection, record, state=State.ENDING, end_reason=reason, idempotency_key=None
    )
    _require(swapped, record)
    return replace(record, state=State.ENDING, end_reason=reason)


def finish(connection: sa.Connection, record: SandboxRecord, reason: str) -> None:
    """Follows the machine's removal. The row stays, emptied, only if it has something to explain.

    `record` may still be running: a full disk can refuse `decide_end`, and must not stop a kill.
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
