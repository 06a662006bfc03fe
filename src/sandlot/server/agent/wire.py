"""The agent's frames and fields. guest/agent/protocol.h has the same numbers."""

import os
import struct
from collections.abc import Collection
from enum import IntEnum
from errno import EALREADY
from typing import TypeVar

from sandlot.server.errors import SandboxUnreachable

HEADER = struct.Struct("<IB")
MAX_FRAME = 8 << 20

Choice = TypeVar("Choice", bound=IntEnum)


class Frame(IntEnum):
    HELLO = 1
    ACCOUNTS = 2
    START = 3
    ATTACH = 4
    COMMANDS = 5
    SIGNAL = 6
    INPUT = 7
    CLOSE_STDIN = 8
    RESIZE = 9
    STAT = 10
    LIST = 11
    MAKE_DIR = 12
    MOVE = 13
    REMOVE = 14
    READ = 15
    WRITE = 16
    WATCH = 17
    WATCH_POLL = 18
    WATCH_REMOVE = 19
    CONFIRM = 20
    EXIT_OF = 21

    VM_FREEZE = 64
    VM_THAW = 65
    VM_MOUNT = 66
    VM_UNMOUNT = 67
    VM_SYNC = 68
    VM_DIAL = 69
    VM_EXPORT = 70
    VM_CHANGES = 71

    OK = 128
    ERROR = 129
    ITEM = 130
    DATA = 131
    END = 132
    OUTPUT = 133
    EXIT = 134
    ACK = 135
    KEY = 136
    CONFIRM_WANTED = 137


class AgentError(Exception):
    """An operation failed inside the sandbox, at `step`."""

    def __init__(self, errno: int, step: str) -> None:
        super().__init__(os.strerror(errno).lower())
        self.errno = errno
        self.step = step


class Repeated(AgentError):
    """An earlier operation with the same key has already done this."""

    def __init__(self) -> None:
        super().__init__(EALREADY, "repeat")


class MalformedReply(SandboxUnreachable):
    def __init__(self) -> None:
        super().__init__("the sandbox's agent sent a malformed reply")


def u8(value: int) -> bytes:
    return value.to_bytes(1, "little")


def u32(value: int) -> bytes:
    return value.to_bytes(4, "little")


def u64(value: int) -> bytes:
    """A negative value is sent in two's complement."""
    return value.to_bytes(8, "little", signed=value < 0)


def blob(value: bytes) -> bytes:
    return u32(len(value)) + value


def text(value: str) -> bytes:
    """Names that are not UTF-8 survive the round trip, as surrogates."""
    return blob(value.encode(errors="surrogateescape") + b"\0")


def texts(values: Collection[str]) -> bytes:
    return u32(len(values)) + b"".join(map(text, values))


class Reader:
    """Fields left unread are ignored, which is how the protocol grows."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._at = 0

    def __len__(self) -> int:
        return len(self._payload) - self._at

    def _take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._payload):
            raise MalformedReply
        return self._payload[start : self._at]

    def rest(self) -> bytes:
        return self._take(len(self))

    def u8(self) -> int:
        return self._take(1)[0]

    def u32(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def i64(self) -> int:
        return int.from_bytes(self._take(8), "little", signed=True)

    def size(self) -> int:
        if (value := self.i64()) < 0:
            raise MalformedReply
        return value

    def blob(self) -> bytes:
        return self._take(self.u32())

    def text(self) -> str:
        value = self.blob()
        if not value or value.find(b"\0") != len(value) - 1:
            raise MalformedReply
        return value[:-1].decode(errors="surrogateescape")

    def choice(self, kind: type[Choice]) -> Choice:
        try:
            return kind(self.u8())
        except ValueError:
            raise MalformedReply from None
