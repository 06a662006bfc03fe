# Generated from _async/net/stream.py by scripts/generate. Do not edit.
"""A connection's bytes, whatever carries them."""

from typing import Protocol


class Stream(Protocol):
    """Its methods raise `Broken`. What a read gives is good until the next; empty at the end."""

    def read(self, timeout: float | None) -> bytes | memoryview: ...

    def read_now(self) -> bytes | memoryview | None: ...

    def write(self, data: bytes | memoryview, timeout: float | None) -> None: ...

    def close(self) -> None: ...
