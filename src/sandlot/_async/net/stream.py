"""A connection's bytes, whatever carries them."""

from typing import Protocol


class AsyncStream(Protocol):
    """Its methods raise `Broken`. A read gives no bytes only at the end."""

    async def read(self, timeout: float | None) -> bytes: ...

    def read_now(self) -> bytes | None: ...

    async def write(self, data: bytes | memoryview, timeout: float | None) -> None: ...

    def close(self) -> None: ...
