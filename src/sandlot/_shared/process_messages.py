"""The messages of spec/process.proto, in protobuf's binary encoding.

Importing the protobuf library takes longer than starting a sandbox, running a command and removing
it again. So the few messages that commands need are written out here, and a test holds them to the
generated classes. Encoders raise TypeError or ValueError, and decoders ValueError.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sandlot._shared.collector import Chunk, Stream
from sandlot._shared.results import ProcessInfo, PtySize

SERVICE = "/process.Process/"
SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGQUIT": 3, "SIGKILL": 9}
SIGNALS |= {"SIGUSR1": 10, "SIGUSR2": 12, "SIGPIPE": 13, "SIGTERM": 15}

InputKind = Literal["stdin", "pty"]

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_STREAMS: dict[int, Stream] = {1: "stdout", 2: "stderr", 3: "pty"}


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _uint32(field: int, value: object, name: str) -> bytes:
    if not isinstance(value, int) or not 0 <= value < 1 << 32:
        raise ValueError(f"{name} cannot be {value!r}")
    return _number(field, value)


def _sized(field: int, *parts: bytes) -> bytes:
    return b"".join((_varint(field << 3 | _SIZED), _varint(sum(map(len, parts))), *parts))


def _text(field: int, value: object, name: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be str, not {type(value).__name__}")
    return _sized(field, value.encode())


def _selector(pid: int) -> bytes:
    return _sized(1, _uint32(1, pid, "the pid"))


def _terminal(size: PtySize) -> bytes:
    return _sized(2, _sized(1, _uint32(1, size.cols, "cols"), _uint32(2, size.rows, "rows")))


def start(
    argv: Sequence[str], envs: Mapping[str, str] | None, cwd: str | None, takes: PtySize | bool
) -> bytes:
    """`takes` is a terminal's size, or whether stdin is to stay open."""
    if not isinstance(envs or {}, Mapping):
        raise TypeError("envs must be a dict")
    config = [_text(2 if index else 1, each, "an argument") for index, each in enumerate(argv)]
    for name, value in (envs or {}).items():
        config.append(_sized(3, _text(1, name, "a variable's name"), _text(2, value, name)))
    if cwd is not None:
        config.append(_text(4, os.fspath(cwd), "cwd"))
    input_ = _number(4, takes) if isinstance(takes, bool) else _terminal(takes)
    return _sized(1, *config) + input_ + _number(1001, True)


def connect(pid: int, offset: int | None) -> bytes:
    return _selector(pid) + _number(1001, True) + (b"" if offset is None else _number(1002, offset))


def confirm(pid: int, offset: int, leaving: bool) -> bytes:
    return _selector(pid) + _number(2, offset) + _number(3, leaving)


def update(pid: int, size: PtySize) -> bytes:
    return _selector(pid) + _terminal(size)


def send_input(pid: int, kind: InputKind, data: bytes) -> bytes:
    return _selector(pid) + _sized(2, _sized(1 if kind == "stdin" else 2, data))


def send_signal(pid: int, signal: int | str) -> bytes:
    # By name where there is one, since numbers differ between the caller's system and Linux.
    number = SIGNALS.get(getattr(signal, "name", str(signal)), signal if type(signal) is int else 0)
    if number not in SIGNALS.values():
        raise ValueError(f"the signal must be one of {', '.join(SIGNALS)}")
    return _selector(pid) + _number(2, number)


def close_stdin(pid: int) -> bytes:
    return _selector(pid)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number is cut short")


def _fields(data: object) -> Iterator[tuple[int, Any]]:
    if not isinstance(data, bytes | memoryview):
        raise ValueError("a number stands where a message should")
    view, at = memoryview(data), 0
    while at < len(view):
        tag, at = _read_varint(view, at)
        if tag & 7 in (_VARINT, _SIZED):
            number, at = _read_varint(view, at)
        if tag & 7 == _VARINT:
            yield tag >> 3, number
            continue
        size = number if tag & 7 == _SIZED else {_FIXED64: 8, _FIXED32: 4}.get(tag & 7, len(view))
        if (at := at + size) > len(view):
            raise ValueError("a field is cut short")
        yield tag >> 3, view[at - size : at]


def _string(value: object) -> str:
    if not isinstance(value, bytes | memoryview):
        raise ValueError("a number stands where text should")
    return str(value, "utf-8")


def _integer(value: object) -> int:
    if not isinstance(value, int):
        raise ValueError("text stands where a number should")
    return value


class Started(NamedTuple):
    pid: int
    offset: int


class Exited(NamedTuple):
    exit_code: int
    error: str | None
    timed_out: bool


class KeepAlive(NamedTuple):
    confirm_wanted: bool


Event = Started | Chunk | Exited | KeepAlive


def event(data: bytes) -> Event:
    """Of a StartResponse or a ConnectResponse. One of an unknown kind counts as a keepalive."""
    kind, body = next(_fields(dict(_fields(data)).get(1, b"")), (0, b""))
    fields = dict(_fields(body)) if kind in (1, 2, 3, 4) else {}
    if kind == 1:
        return Started(_integer(fields.get(1, 0)), _integer(fields.get(1001, 0)))
    if kind == 3:
        zigzag = _integer(fields.get(1, 0))
        error = _string(fields.get(4, b"")) or None
        return Exited(zigzag >> 1 ^ -(zigzag & 1), error, bool(fields.get(1001)))
    for number, output in fields.items() if kind == 2 else ():
        if number in _STREAMS and isinstance(output, memoryview):
            return Chunk(_STREAMS[number], bytes(output))
    return KeepAlive(kind == 4 and bool(fields.get(1001)))


def _process(data: memoryview) -> ProcessInfo:
    fields = dict(_fields(data))
    config = list(_fields(fields.get(1, b"")))
    pairs = (dict(_fields(value)) for number, value in config if number == 3)
    return ProcessInfo(
        pid=_integer(fields.get(2, 0)),
        tag=_string(fields.get(3, b"")) or None,
        cmd=_string(dict(config).get(1, b"")),
        args=[_string(value) for number, value in config if number == 2],
        envs={_string(pair.get(1, b"")): _string(pair.get(2, b"")) for pair in pairs},
        cwd=_string(dict(config).get(4, b"")) or None,
    )


def listing(data: bytes) -> list[ProcessInfo]:
    return [_process(value) for number, value in _fields(data) if number == 1]
