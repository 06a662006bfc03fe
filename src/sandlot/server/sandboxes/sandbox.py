"""A sandbox that is on this host now."""

import asyncio
import errno
import socket
from contextlib import suppress
from functools import lru_cache

from sandlot.server.agent import filesystem
from sandlot.server.agent.channel import Agent
from sandlot.server.egress.gateway import Gateway
from sandlot.server.errors import (
    DiskFull,
    SandboxGone,
    SandboxUnreachable,
    SandlotError,
    Unavailable,
)
from sandlot.server.model import SandboxRecord, now
from sandlot.server.network import IngressPolicy, Network
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.accounts import Accounts
from sandlot.server.sandboxes.journal import Journal
from sandlot.server.sandboxes.metrics import History
from sandlot.server.templates import trust

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DYING_SECONDS = 10  # from a dying agent's sockets closing to its disk being unmounted

# Sandboxes of one template share one parsed copy.
_parse_accounts = lru_cache(maxsize=16)(Accounts)


class Sandbox:
    def __init__(
        self, record: SandboxRecord, machine: Machine, access_token: str, journal: Journal
    ) -> None:
        self.record = record
        self.machine = machine
        self.access_token = access_token
        self.agent = Agent(self._dial, self._explain)
        self.network = Network(ingress=IngressPolicy(public=False))  # until it is connected
        self.gateway: Gateway | None = None
        self.metrics = History(record.started_at)
        self.changing = asyncio.Lock()  # held from reading `record` to storing its successor
        self.frozen = False  # by the disk guard
        self.end_reason: str | None = None
        self._ending = asyncio.Event()
        self.wait_for_end = self._ending.wait
        self._journal = journal
        self._accounts_stamp = 0
        self._accounts = _parse_accounts(b"", b"")

    @property
    def id(self) -> str:
        return self.record.id

    def log(self, level: str, message: str) -> None:
        self._journal.add(self.id, level, message)

    def mark_ending(self, reason: str) -> None:
        """From here on it takes no calls. The first reason given stands."""
        if self.end_reason is None:
            self.end_reason = reason
            self._ending.set()
            self.disconnect()

    def disconnect(self) -> None:
        if self.gateway:
            self.gateway.close()

    async def _dial(self) -> socket.socket:
        if self.end_reason:
            raise SandboxGone(self.id, self.end_reason)
        if self.frozen:
            raise DiskFull(
                f"sandbox {self.id} is frozen, because it was writing while the host's disk is "
                "nearly full; it goes on by itself once there is room"
            )
        return await self.machine.dial_agent()

    async def _explain(self, error: OSError) -> SandlotError:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return Unavailable("the server has run out of file descriptors")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ending.wait(), _DYING_SECONDS)
        if self.end_reason:
            return SandboxGone(self.id, self.end_reason)
        return SandboxUnreachable(f"the agent of sandbox {self.id} does not answer: {error}")

    async def accounts(self) -> Accounts:
        """As they are now: a command may just have added a user."""
        if changed := await filesystem.accounts(self.agent, self._accounts_stamp):
            self._accounts_stamp, self._accounts = changed[0], _parse_accounts(*changed[1:])
        return self._accounts

    def last_accounts(self) -> tuple[Accounts, int]:
        """As they were last seen, with the stamp by which the agent can check them; 0 if never."""
        return self._accounts, self._accounts_stamp

    def variables(self) -> dict[str, str]:
        record = self.record
        own = {
            "E2B_SANDBOX": "true",
            "E2B_SANDBOX_ID": record.id,
            "E2B_TEMPLATE_ID": record.build.template_id,
        }
        return {"PATH": _DEFAULT_PATH, **trust.VARIABLES, **record.build.env, **own, **record.env}

    async def measured(self) -> History:
        """Its metrics, with at least one sample."""
        if not self.metrics:
            try:
                usage = await asyncio.to_thread(self.machine.usage)
            except OSError as error:
                raise await self._explain(error) from error
            self.metrics.add(max(now(), self.record.started_at + 1), usage, self.record.size)
        return self.metrics
