"""A connection's bytes, whatever carries them."""

from typing import Protocol


class AsyncStream(Protocol):
    """Its methods raise `Broken`. What a read gives is good until the next; empty at the end."""

    async def read(self, timeout: float | None) -> bytes | memoryview: ...

    def read_now(self) -> bytes | memoryview | None: ...

    async def write(self, data: bytes | memoryview, timeout: float | None) -> None: ...

    def close(self) -> None: ...
