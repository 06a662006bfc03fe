"""Raw file descriptors, closed on time."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def opened(path: str | Path, flags: int = os.O_RDONLY) -> AbstractContextManager[int]:
    return closing(os.open(path, flags, 0o600))


def read(path: str) -> str:
    """For the kernel's small files, where Python's file objects cost more than the read."""
    with opened(path) as fd:
        return os.read(fd, 1 << 16).decode()


def write(path: str, value: object) -> None:
    with opened(path, os.O_WRONLY) as fd:
        os.write(fd, str(value).encode())


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
