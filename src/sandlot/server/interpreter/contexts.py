"""Each sandbox's contexts, and whose turn it is in them."""

import asyncio
import secrets
import signal
import uuid
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sandlot.server.errors import InvalidArgument, LimitReached, NotFound, SandlotError, WrongState
from sandlot.server.interpreter import languages, registry
from sandlot.server.interpreter.execution import Emit, Execution
from sandlot.server.interpreter.kernel import Kernel
from sandlot.server.interpreter.languages import Cell
from sandlot.server.interpreter.registry import MAX_CONTEXTS, Context
from sandlot.server.sandboxes import inputs, kernels
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.tasks import uncancelled

MAX_CALLS = 200  # that are running or waiting, in one sandbox
_ALWAYS_LISTED = ("python", "javascript")


class Contexts:
    """A kernel's `turn` is taken before `_listing`, never after."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._listing = asyncio.Lock()
        self._listed: dict[str, Context] = {}
        self._generation = 0  # of the sandbox, when `_listed` was read from it
        self._kernels: dict[str, Kernel] = {}  # those of `_listed`, and any that are being made
        self._calls = 0
        # Keys, which a rollback makes the agent forget, and the generation in which each was fed.
        self._fed = deque[tuple[int, int]](maxlen=MAX_CALLS)

    async def _load(self) -> dict[str, Context]:
        if self._generation != self.sandbox.record.generation:
            async with self._listing:
                if self._generation != (generation := self.sandbox.record.generation):
                    stored = await registry.load(self.sandbox.agent)
                    defaults = [await self._default(each) for each in _ALWAYS_LISTED]
                    self._listed = {each.id: each for each in defaults + stored}
                    self._kernels = {k: v for k, v in self._kernels.items() if v.callers}
                    self._generation = generation
        return self._listed

    async def _default(self, language: str) -> Context:
        return await self._describe(kernels.default_context(language), language, None, None)

    async def _describe(
        self, context_id: str, language: str, cwd: str | None, user: str | None
    ) -> Context:
        """Paths mean what they do to the sandbox's commands and files, whoever runs the kernel."""
        sandbox, accounts = self.sandbox, await self.sandbox.accounts()
        if user and not accounts.has_user(user):
            raise InvalidArgument(f"the sandbox has no user named {user[:100]!r}")
        cwd = sandbox.user(accounts, None).resolve(cwd or "", sandbox.record.system.build.workdir)
        return Context(context_id, language, cwd, user or kernels.USER)

    async def _store(self, context_id: str, context: Context | None) -> None:
        async with self._listing:
            listed = {k: v for k, v in self._listed.items() if k != context_id}
            listed |= {context_id: context} if context else {}
            await registry.save(self.sandbox.agent, listed.values())
            self._listed = listed

    async def all(self) -> list[Context]:
        return list((await self._load()).values())

    async def get(self, context_id: str) -> Context:
        if context := (await self._load()).get(context_id):
            return context
        raise NotFound(f"context {context_id[:100]!r} was not found")

    async def default(self, language: str | None) -> Context:
        language = languages.canonical(language)
        listed = await self._load()
        return listed.get(kernels.default_context(language)) or await self._default(language)

    def _kernel(self, context: Context) -> Kernel:
        if context.id not in self._kernels:
            known = self._listed.keys() | self._kernels.keys()
            if context.id not in known and len(known) >= MAX_CONTEXTS:
                raise LimitReached(f"a sandbox can have {MAX_CONTEXTS} contexts; remove one")
            self._kernels[context.id] = Kernel(self.sandbox, context)
        return self._kernels[context.id]

    @asynccontextmanager
    async def _turn(self, context: Context) -> AsyncIterator[Kernel]:
        if self._calls >= MAX_CALLS:
            raise LimitReached(f"the sandbox already has {MAX_CALLS} cells running or waiting")
        kernel = self._kernel(context)
        self._calls += 1
        kernel.callers += 1
        try:
            async with kernel.turn:
                if kernel.removed:
                    raise NotFound(f"context {context.id} was removed")
                yield kernel
        finally:
            self._calls -= 1
            kernel.callers -= 1
            if not kernel.callers and context.id not in self._listed:
                del self._kernels[context.id]

    async def _open(self, kernel: Kernel) -> None:
        """A context is listed only once its kernel has started."""
        if kernel.context.id in self._listed:
            return
        try:
            kernel.give_back(await kernel.take())
            await uncancelled(self._store(kernel.context.id, kernel.context))
        except BaseException:
            if kernel.context.id not in self._listed:
                with suppress(SandlotError):
                    await uncancelled(kernel.kill())
            raise

    async def create(
        self, language: str | None, cwd: str | None, user: str | None, key: int
    ) -> Context:
        """The same `key`, unless it is 0, gives the same context."""
        context_id = str(
            uuid.UUID(int=key << 64 | key if key else secrets.randbits(128), version=4)
        )
        await self._load()
        context = await self._describe(context_id, languages.canonical(language), cwd, user)
        async with self._turn(context) as kernel:
            await self._open(kernel)
            return kernel.context

    @asynccontextmanager
    async def _killed(self, context: Context, why: str) -> AsyncIterator[Kernel]:
        """The cells that are running or waiting end at once."""
        kernel = self._kernel(context)
        kernel.why_killed = f"the context was {why}"
        try:
            await kernel.kill()
            async with self._turn(context):
                yield kernel
        finally:
            kernel.why_killed = None

    async def restart(self, context: Context) -> None:
        async with self._killed(context, "restarted") as kernel:
            kernel.give_back(await kernel.take())

    async def remove(self, context: Context) -> None:
        """A language's default context comes back, empty, when it is next used."""
        async with self._killed(context, "removed") as kernel:
            await kernel.signal(signal.SIGKILL)
            if context.id not in map(kernels.default_context, _ALWAYS_LISTED):
                await uncancelled(self._store(context.id, None))
                kernel.removed = not context.id.startswith(kernels.default_context(""))

    async def execute(
        self,
        context: Context,
        cell: Cell,
        key: int,
        only_replay: bool,
        emit: Emit,
        stopping: asyncio.Event,
    ) -> bytes:
        """Returns the last lines. Cancelling it interrupts the cell, unless `stopping` is set."""
        inputs.check_variables(cell.envs)
        async with self._turn(context) as kernel:
            if kernel.why_killed:
                raise WrongState(f"{kernel.why_killed} while the cell waited")
            generation = self.sandbox.record.generation
            only_replay |= any(each == key and when != generation for each, when in self._fed)
            execution = Execution(kernel, cell, key, only_replay, emit)
            await self._open(kernel)
            try:
                return await execution.run()
            except asyncio.CancelledError:
                if not stopping.is_set():
                    await uncancelled(execution.interrupt())
                raise
            finally:
                if key and execution.may_have_run:
                    self._fed.append((key, generation))
