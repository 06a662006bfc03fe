"""What commands and terminals have in common: being signalled and fed."""

from sandlot._async.link import AsyncLink
from sandlot._shared import process_messages as wire
from sandlot._shared.call import Call
from sandlot._shared.encoding import as_bytes, encoded
from sandlot.exceptions import NotFoundException

INPUT_PIECE = 1 << 20


async def send_signal(link: AsyncLink, call: Call, pid: int, signal: int | str) -> bool:
    request = encoded(call, wire.send_signal, pid, signal)
    try:
        await link.unary(call, wire.SERVICE + "SendSignal", request, bytes)
    except NotFoundException:
        return False
    return True


async def feed(
    link: AsyncLink,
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
        await link.unary(call, wire.SERVICE + "SendInput", request, bytes)


async def close_stdin(link: AsyncLink, call: Call, pid: int) -> None:
    await link.unary(call, wire.SERVICE + "CloseStdin", encoded(call, wire.close_stdin, pid), bytes)
