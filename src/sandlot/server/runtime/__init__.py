"""What isolates a sandbox. Nothing outside this package sees a pid, namespace or mount."""

import os
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandlot.server.errors import TooLarge
from sandlot.server.isolation import Isolation
from sandlot.server.layers.erofs import Parts
from sandlot.server.model import MIB, FileChange, Size, Spent
from sandlot.server.network import Screen, Uplink

MAX_CHANGES = 100_000
MAX_CHANGED_PATH_BYTES = 32 * MIB
RESERVED_PATHS = ("/dev", "/proc", "/sys")  # no volume can be mounted in or over these


@dataclass(frozen=True, slots=True)
class MountSpec:
    image: Path
    path: str
    read_only: bool


@dataclass(frozen=True, slots=True)
class MachineSpec:
    name: str  # of all its host resources
    layers: tuple[Path, ...]  # EROFS images, lowest first
    agent: Path
    size: Size
    disk_mb: int
    max_processes: int
    screen: Screen
    volumes: tuple[MountSpec, ...] = ()
    for_layer: bool = False  # its changes are to be exported, and it is never saved
    isolation: Isolation = Isolation.CONTAINER


@dataclass(frozen=True, slots=True)
class Export:
    target: Path
    max_bytes: int
    omit: Sequence[Parts]  # with all that is beneath them
    stubs: Sequence[Parts]  # folders to leave out if nothing else is in them


@dataclass(frozen=True, slots=True)
class Usage:
    """Sizes are in bytes."""

    cpu_ns: int
    memory_used: int
    memory_cache: int
    disk_used: int
    disk_total: int


class Changes(list[FileChange]):
    """Those at and beneath a path."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._size = 0

    def add(self, change: FileChange) -> None:
        self.append(change)
        self._size += len(os.fsencode(change.path))
        if len(self) > MAX_CHANGES or self._size > MAX_CHANGED_PATH_BYTES:
            raise TooLarge(
                f"the changes in {self._path} exceed {MAX_CHANGES:,} entries or "
                f"{MAX_CHANGED_PATH_BYTES // MIB} MiB of paths; name a narrower path"
            )


class Machine(Protocol):
    """The host's side of a sandbox, running or stopped. It outlives the server that started it."""

    @property
    def name(self) -> str: ...

    @property
    def alive(self) -> bool: ...

    @property
    def hibernated(self) -> bool:
        """Its memory is saved. If it is `alive` too, it must be stopped and never thawed."""

    @property
    def outlived_host(self) -> bool:
        """It last ran before a reboot, or in another data folder."""

    @property
    def frozen(self) -> bool:
        """As the host sees it. Raises OSError unless it is running."""

    @property
    def has_disk(self) -> bool: ...

    @property
    def resizable(self) -> bool:
        """If not, it and its saved memory keep the size with which it booted."""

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

        Raises WrongState, having changed nothing, if more memory is in use than `size` has, and
        Unsupported unless it is `resizable` or has that size.
        """

    async def freeze(self) -> None: ...

    async def thaw(self) -> None: ...

    async def sync(self) -> None:
        """After `freeze`: returns once nothing runs, and its files would survive a power cut."""

    def unwritten_bytes(self) -> int:
        """How much `sync` would write. Blocks briefly."""

    def saved_memory_bytes(self) -> int:
        """After `freeze`: about how much disk its memory would take. Blocks."""

    def usage(self) -> Usage:
        """Blocks briefly. Raises OSError once the machine has died."""

    def take_spent(self) -> Spent:
        """What its runs that were stopped have used, since this was last asked."""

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

    async def stop(self) -> None:
        """Ends its processes, and keeps its disk and any saved memory. May be called again."""

    async def forget_memory(self) -> None:
        """Stops it, and keeps its disk alone."""

    async def swept(self) -> None:
        """Once it is stopped: returns when nothing more will change in its folder."""

    async def destroy(self) -> None:
        """Removes all that is left of it. May be called again if it fails."""


class Runtime(Protocol):
    @property
    def cpus(self) -> int:
        """The most that one machine can have."""

    def require(self, isolation: Isolation) -> None:
        """Raises SetupError if the host plainly lacks something for it."""

    async def prepare(self, isolation: Isolation) -> None:
        """Does ahead of time what the first start would. Must not be cancelled.

        Raises Unsupported or Unavailable.
        """

    def memory_saver(self, isolation: Isolation) -> str | None:
        """Names all that saving memory depends on, or None if whatever starts can be saved.

        Raises SetupError if some of it is missing.
        """

    async def start(self, spec: MachineSpec, saved: Path | None = None) -> Machine:
        """Afresh, or from a copy of what `save` wrote, and then it may raise as `wake` does.

        Leaves nothing behind if it fails. This and the next four must not be cancelled.
        """

    async def save(self, machine: Machine, target: Path, memory: bool) -> None:
        """Copies a frozen machine, to which no call is in progress, into an empty folder.

        Raises OSError, or WrongState if its memory could not be restored. It is left as it was.
        """

    async def rehearse(self, spec: MachineSpec, saved: Path) -> None:
        """Restores a copy of it, in which nothing runs. Raises WrongState if that fails."""

    async def hibernate(self, machine: Machine, trial: MachineSpec | None) -> None:
        """Saves a frozen machine's memory durably, rehearses `trial`, and stops it.

        Fails as those do.
        """

    async def wake(self, machine: Machine, spec: MachineSpec) -> None:
        """Runs a stopped machine under the spec's name: restored if hibernated, else booted.

        A failure loses nothing. It is RestoreFailed, or WrongState if the memory does not fit.
        """

    async def export(self, machine: Machine, export: Export) -> bool:
        """Stops a machine that is `for_layer`, and writes its changes. False if there are none."""

    async def release(self, layers: Collection[Path]) -> None:
        """Lets go of layers that are being deleted."""

    async def find(self, name: str) -> Machine:
        """A stopped one whose folder has been copied in from another host."""

    async def recover(self) -> Sequence[Machine]:
        """Every machine that an earlier server left: alive, stopped, dead or half made."""
