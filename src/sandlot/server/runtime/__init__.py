"""What isolates a sandbox. Nothing outside this package sees a pid, namespace or mount."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandlot.server.model import MIB, FileChange, Size
from sandlot.server.network import Screen, Uplink

MAX_CHANGES = 100_000
MAX_CHANGED_PATH_BYTES = 32 * MIB


@dataclass(frozen=True, slots=True)
class MachineSpec:
    name: str  # of all its host resources
    layers: tuple[Path, ...]  # EROFS images, lowest first
    agent: Path
    size: Size
    disk_mb: int
    max_processes: int


@dataclass(frozen=True, slots=True)
class Usage:
    """Sizes are in bytes."""

    cpu_ns: int
    memory_used: int
    memory_cache: int
    disk_used: int
    disk_total: int


class Machine(Protocol):
    """The host's side of one run of a sandbox. It outlives the server that started it."""

    @property
    def name(self) -> str: ...

    @property
    def alive(self) -> bool: ...

    async def dial_agent(self) -> socket.socket:
        """A new non-blocking connection. Raises OSError if the agent is not there."""

    async def dial_port(self, port: int, loopback: bool) -> socket.socket:
        """A new non-blocking TCP connection. Raises ConnectionRefusedError if nothing listens.

        Without `loopback`, a listener that is bound to the guest's loopback alone is not reached.
        """

    async def uplink(self, screen: Screen) -> Uplink:
        """Always the same one, with this screen now in force. Must not overlap another call."""

    async def resize(self, size: Size) -> None:
        """Applies to running processes too. Must not be cancelled, nor overlap another.

        Raises WrongState, having changed nothing, if more memory is in use than `size` has.
        """

    async def freeze(self) -> None: ...

    async def thaw(self) -> None: ...

    def usage(self) -> Usage:
        """Blocks briefly. Raises OSError once the machine has died."""

    async def changes(self, layers: tuple[Path, ...], path: str) -> list[FileChange]:
        """How its files at and beneath `path` differ from `layers`, from which it started.

        In no order. Raises TooLarge beyond MAX_CHANGES or MAX_CHANGED_PATH_BYTES.
        """

    async def ran_out_of_own_memory(self) -> bool:
        """After an OOM kill among its commands: true if its limit caused it, not the host."""

    def host_disk_bytes(self) -> int:
        """What its disk takes up on the host. Blocks briefly."""

    async def wait(self) -> str:
        """Waits for the machine to die, and says why it did."""

    async def destroy(self) -> None:
        """Removes all that is left of it. May be called again if it fails."""


class Runtime(Protocol):
    @property
    def cpus(self) -> int:
        """The most that one machine can have."""

    async def start(self, spec: MachineSpec) -> Machine:
        """Leaves nothing behind if it fails. Must not be cancelled."""

    async def recover(self) -> list[Machine]:
        """Every machine that an earlier server left: alive, dead or half made."""
