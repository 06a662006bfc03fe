# Generated from _async/processes.py by scripts/generate. Do not edit.
"""What commands and terminals have in common: being signalled and fed."""

from sandlot._shared import process_messages as wire
from sandlot._shared.call import Call
from sandlot._shared.encoding import as_bytes, encoded
from sandlot._sync.link import Link
from sandlot.exceptions import NotFoundException

INPUT_PIECE = 1 << 20


def send_signal(link: Link, call: Call, pid: int, signal: int | str) -> bool:
    request = encoded(call, wire.send_signal, pid, signal)
    try:
        link.unary(call, wire.SERVICE + "SendSignal", request, bytes)
    except NotFoundException:
        return False
    return True


def feed(
    link: Link,
    operation: str,
    pid: int,
    kind: wire.InputKind,
    data: str | bytes,
    timeout: float | None,
) -> None:
    data = as_bytes(link.call(operation), data)
    for start in range(0, len(data) or 1, INPUT_PIECE):
        call = link.call(operation, timeout)
        call.may_block = True
        request = encoded(call, wire.send_input, pid, kind, data[start : start + INPUT_PIECE])
        link.unary(call, wire.SERVICE + "SendInput", request, bytes)


def close_stdin(link: Link, call: Call, pid: int) -> None:
    link.unary(call, wire.SERVICE + "CloseStdin", encoded(call, wire.close_stdin, pid), bytes)
