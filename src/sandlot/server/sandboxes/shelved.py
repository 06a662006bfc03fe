"""Stands for the machine of a paused sandbox that is in the cluster's blob store, and not here."""

import errno
from typing import NoReturn, cast

from sandlot.server.model import Rest, SandboxRecord, Spent
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.machines import machine_name


class Shelved:
    alive = outlived_host = False
    has_disk = True

    def __init__(self, record: SandboxRecord) -> None:
        self.name = machine_name(record.id, record.generation)
        self.hibernated = record.rest is Rest.HIBERNATED

    @classmethod
    def machine(cls, record: SandboxRecord) -> Machine:
        return cast(Machine, cls(record))

    def __getattr__(self, name: str) -> NoReturn:
        """As any stopped machine answers what needs it to be running."""
        raise ProcessLookupError(errno.ESRCH, "the sandbox is not running")

    def take_spent(self) -> Spent:
        return Spent()

    async def forget_memory(self) -> None:
        self.hibernated = False

    async def stop(self) -> None:
        """It has nothing on this host."""

    destroy = stop
