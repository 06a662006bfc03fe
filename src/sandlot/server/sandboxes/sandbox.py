"""A sandbox that is on this host now."""

import asyncio
import contextvars
import errno
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache

from sandlot.server.agent import filesystem
from sandlot.server.agent.channel import Agent
from sandlot.server.egress.gateway import Gateway
from sandlot.server.egress.log import Log
from sandlot.server.errors import (
    DiskFull,
    GuestUnresponsive,
    Interrupted,
    Moving,
    NotFound,
    NotFoundRunning,
    SandboxGone,
    SandboxPaused,
    SandboxUnreachable,
    SandlotError,
    Unavailable,
)
from sandlot.server.model import SandboxRecord, State, now
from sandlot.server.network import IngressPolicy, Network
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.accounts import Accounts, User
from sandlot.server.sandboxes.console import DEFAULT_PATH
from sandlot.server.sandboxes.journal import Journal
from sandlot.server.sandboxes.machines import greet
from sandlot.server.sandboxes.metrics import History
from sandlot.server.sandboxes.recorder import Recorder
from sandlot.server.sandboxes.setback import Setback
from sandlot.server.templates import trust

_ANSWER_SECONDS = 2
_DYING_SECONDS = 10  # from a dying agent's sockets closing to its disk being unmounted

# Sandboxes of one template share one parsed copy.
_parse_accounts = lru_cache(maxsize=16)(Accounts)


class Sandbox:
    def __init__(
        self,
        record: SandboxRecord,
        machine: Machine,
        access_token: str,
        journal: Journal,
        recorder: Recorder | None,
        on_death: Callable[["Sandbox", str], None],
    ) -> None:
        self.record = record
        self.machine = machine
        self.access_token = access_token
        self.agent = Agent(self._dial, self._explain)
        self.network = Network(ingress=IngressPolicy(public=False))  # until its own is known
        self.gateway: Gateway | None = None
        self.recorder = recorder
        self.egress_log = Log(recorder.connection if recorder else None)
        self.metrics = History(record.started_at)
        self.changing = asyncio.Lock()  # held from reading `record` to storing its successor
        self.frozen = False  # by the disk guard
        self.setback = Setback()
        self.pause_note: str | None = None
        self.last_rollback: str | None = None  # its idempotency key
        self.end_reason: str | None = None
        self.has_left = False  # for another node of the cluster, or for none
        self.cut_off = asyncio.Event()  # set, and replaced, when its connections must end
        self._ending = asyncio.Event()
        self._still: asyncio.Event | None = None  # while there is one, calls wait for it
        self._on_death = on_death
        self._watcher: asyncio.Task[None] | None = None
        self._journal = journal
        self._accounts_stamp = 0
        self._accounts = _parse_accounts(b"", b"")

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def team_id(self) -> str:
        return self.record.team_id

    @property
    def paused(self) -> bool:
        return self.record.state is State.PAUSED

    def log(self, level: str, message: str) -> None:
        self._journal.add(self.id, level, message)

    def note(self, level: str, message: str) -> None:
        """What the owner of a paused sandbox should know."""
        if message != self.pause_note:
            self.pause_note = message
            self.log(level, message)

    def watch(self) -> None:
        """For the end of its machine's present run."""

        async def watch() -> None:
            self._on_death(self, await self.machine.wait())

        self.unwatch()
        # Its death is not the doing of the request that started it.
        self._watcher = asyncio.create_task(watch(), context=contextvars.Context())

    def unwatch(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    def mark_ending(self, reason: str) -> None:
        """From here on it takes no calls. The first reason given stands."""
        if self.end_reason is None:
            self.end_reason = reason
            self._ending.set()
            self.disconnect()

    def disconnect(self) -> None:
        """Ends its connections to the outside, and those to its ports."""
        if self.gateway:
            self.gateway.close()
        self.cut_off.set()
        self.gateway, self.cut_off = None, asyncio.Event()

    def require_running(self) -> None:
        if self.paused:
            raise NotFoundRunning(str(SandboxPaused(self.id)))

    @asynccontextmanager
    async def change(self, verb: str) -> AsyncIterator[None]:
        """Holds `changing`, for a sandbox that has not ended."""
        async with self.changing:
            if self.has_left:
                raise Moving(self.id)
            if self.end_reason:
                raise not_found(self.id, self.end_reason)
            with self.host_failures(verb):
                yield

    @contextmanager
    def host_failures(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.end_reason or not (self.machine.alive or self.paused):
                raise not_found(self.id, self.end_reason) from error
            kind = DiskFull if error.errno == errno.ENOSPC else Unavailable
            raise kind(f"the host could not {verb} sandbox {self.id}: {error}") from error

    @asynccontextmanager
    async def stilled(self, why: str, healthy: bool = False) -> AsyncIterator[None]:
        """Frozen, with no call in progress, as saving needs. It runs on unless it is now paused.

        The caller holds `changing`. With `healthy`, an agent that does not answer is an error.
        """
        still = self._still = asyncio.Event()
        try:
            self.agent.cut(f"the call was interrupted by a {why} of sandbox {self.id}")
            try:
                if not self.frozen:  # its answer shows that it has seen the others hang up
                    await greet(self.machine, _ANSWER_SECONDS)
            except Unavailable:
                if healthy:
                    raise GuestUnresponsive(f"the agent of {self.id} does not answer") from None
            await self.machine.freeze()
            yield
        finally:
            if self.paused:
                self.frozen = False
            elif not self.frozen:
                with suppress(OSError):  # it has died
                    await self.machine.thaw()
            self._still = None
            still.set()

    async def unstilled(self) -> None:
        while self._still:
            await self._still.wait()

    async def _dial(self) -> socket.socket:
        await self.unstilled()
        if self.end_reason:
            raise SandboxGone(self.id, self.end_reason)
        if self.frozen:
            raise DiskFull(
                f"sandbox {self.id} is frozen, because it was writing while the host's disk is "
                "nearly full; it goes on by itself once there is room"
            )
        if not self.paused:
            connection = await self.machine.dial_agent()
            if not (self._still or self.paused):
                return connection
            connection.close()
        raise Interrupted(f"the call was interrupted by a pause of sandbox {self.id}")

    async def _explain(self, error: OSError) -> SandlotError:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return Unavailable("the server has run out of file descriptors")
        if self._still or self.paused:
            return Interrupted(f"the call was interrupted by a pause of sandbox {self.id}")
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

    def user(self, accounts: Accounts, name: str | None) -> User:
        if name:
            return accounts.by_name_or_id(name)
        return accounts.identity(self.record.system.build.user)

    def variables(self) -> dict[str, str]:
        record = self.record
        own = {
            "E2B_SANDBOX": "true",
            "E2B_SANDBOX_ID": record.id,
            "E2B_TEMPLATE_ID": record.template.id,
        }
        built = record.system.build.env
        return {"PATH": DEFAULT_PATH, **trust.VARIABLES, **built, **own, **record.env}

    async def measured(self) -> History:
        """Its metrics, with at least one sample if it is running."""
        if not (self.metrics or self.paused):
            try:
                usage = await asyncio.to_thread(self.machine.usage)
            except OSError as error:
                raise await self._explain(error) from error
            self.metrics.add(max(now(), self.record.started_at + 1), usage, self.record.size)
        return self.metrics


def not_found(sandbox_id: str, reason: str | None) -> NotFound:
    return NotFound(f"sandbox {sandbox_id} was not found" + (f": {reason}" if reason else ""))
