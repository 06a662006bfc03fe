# Generated from _async/processes.py by scripts/generate. Do not edit.
"""What commands and terminals have in common: being signalled and fed."""

from typing import Literal

from sandlot._gen import process_pb as pb
from sandlot._shared.call import Call
from sandlot._shared.encoding import as_bytes, encoded, oneof
from sandlot._sync.link import Link
from sandlot._sync.output import SERVICE, by_pid
from sandlot.exceptions import NotFoundException

InputKind = Literal["stdin", "pty"]

INPUT_PIECE = 1 << 20


def send_signal(link: Link, call: Call, pid: int, signal: int | str) -> bool:
    # By name, since the numbers differ between the caller's system and Linux.
    name = getattr(signal, "name", signal)
    known = {key: each for each in pb.Signal if each for key in (each.name, each.value)}
    if name not in known:
        names = ", ".join(each.name for each in pb.Signal if each)
        raise call.invalid(f"the signal must be one of {names}")
    request = pb.SendSignalRequest(process=by_pid(pid), signal=known[name])
    try:
        link.unary(call, SERVICE + "SendSignal", encoded(call, request), pb.SendSignalResponse)
    except NotFoundException:
        return False
    return True


def feed(
    link: Link,
    operation: str,
    pid: int,
    kind: InputKind,
    data: str | bytes,
    timeout: float | None,
) -> None:
    data = as_bytes(link.call(operation), data)
    for start in range(0, len(data) or 1, INPUT_PIECE):
        call = link.call(operation, timeout)
        call.may_block = True
        piece = pb.ProcessInput(input=oneof(kind, data[start : start + INPUT_PIECE]))
        request = pb.SendInputRequest(process=by_pid(pid), input=piece)
        link.unary(call, SERVICE + "SendInput", encoded(call, request), pb.SendInputResponse)


def close_stdin(link: Link, call: Call, pid: int) -> None:
    request = pb.CloseStdinRequest(process=by_pid(pid))
    link.unary(call, SERVICE + "CloseStdin", encoded(call, request), pb.CloseStdinResponse)
