"""One context's process: starting it, bringing it to rest, and finding out why it has gone."""

import asyncio
import errno
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from sandlot.server.agent import processes
from sandlot.server.agent.processes import Cause, Exit, Input, Listener, Output, Selector, Stream
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import InvalidArgument, WrongState
from sandlot.server.interpreter import languages
from sandlot.server.interpreter.frames import Frames
from sandlot.server.interpreter.registry import Context
from sandlot.server.sandboxes import commands, exits, kernels
from sandlot.server.sandboxes.sandbox import Sandbox

START_SECONDS = 60
_WAITS = (0.5, 1.5, 3, 10)  # for an answer, with an interrupt between each and the next
_MAX_LAST_WORDS = 2000
_STATE_LOST = "so this cell ran in a new one, without the earlier cells' variables"


class Kernel:
    """All but `signal` and `kill` is for the holder of `turn`."""

    def __init__(self, sandbox: Sandbox, context: Context) -> None:
        self.sandbox = sandbox
        self.context = context
        self.tag = kernels.TAG + context.id
        self.turn = asyncio.Lock()
        self.callers = 0  # that hold `turn` or wait for it
        self.notes: list[str] = []  # for the next cell that ends
        self.why_killed: str | None = None
        self.removed = False
        self._at_rest: tuple[int, int] | None = None  # the sandbox's generation, and the pid
        self._mourned = 0  # the last pid whose end a caller was told of

    async def take(self) -> int:
        """The pid of a kernel that is idle and has the sandbox's variables. See `give_back`."""
        known, self._at_rest = self._at_rest, None
        if known and known[0] == self.sandbox.record.generation:
            return known[1]
        return await self._bring_to_rest() or await self._start()

    def give_back(self, pid: int) -> None:
        self._at_rest = self.sandbox.record.generation, pid

    async def pid(self) -> int:
        """Of its latest process, running or not. Raises AgentError if there has been none."""
        async with processes.attach(self.sandbox.agent, self.tag, None, False, 0) as listener:
            return listener.pid

    async def signal(self, number: signal.Signals) -> None:
        with suppress(AgentError):  # there is none
            await processes.signal(self.sandbox.agent, self.tag, number, 0)

    async def kill(self) -> None:
        await self.signal(signal.SIGKILL)
        self._at_rest, self.notes = None, []
        with suppress(AgentError):
            self._mourned = await self.pid()

    async def explain(self, pid: int, exit_: Exit) -> str:
        self._mourned = pid
        # An interrupt, however long ago, would count as the reason.
        exit_ = replace(exit_, causes=exit_.causes & ~Cause.SIGNALLED)
        record = self.sandbox.record
        limits = record.size.memory_mb, record.system.disk_mb
        why = (await exits.explain(exit_, self.sandbox.machine, *limits)).summary
        self.sandbox.log("warn", f"the kernel of context {self.context.id} ended: {why}")
        return why

    async def _greet(self, selector: Selector) -> Frames:
        request_id = secrets.token_hex(8)
        greeting = languages.greeting(self.context.language, request_id, self.sandbox.variables())
        with suppress(AgentError):  # listening shows why
            await processes.feed(self.sandbox.agent, selector, Input.PIPE, greeting, 0)
        return Frames(request_id)

    async def _bring_to_rest(self) -> int | None:
        """None if a new one is needed."""
        for seconds in _WAITS:
            try:
                async with asyncio.timeout(seconds):
                    frames = await self._greet(self.tag)
                    async with processes.attach(self.sandbox.agent, self.tag, None, False, 0) as it:
                        if (exit_ := (await _answer(it, frames))[0]) is None:
                            return it.pid
            except TimeoutError:
                await self.signal(signal.SIGINT)
            except AgentError as error:
                if error.errno == errno.ESRCH:
                    return None
            else:
                if it.pid != self._mourned:
                    why = await self.explain(it.pid, exit_)
                    self.notes = [f"the kernel had died, {_STATE_LOST}. It ended with {why}"]
                return None
        await self.kill()
        self.notes = [
            f"the kernel was still running an abandoned cell after {sum(_WAITS):.0f} s of "
            f"interrupts, {_STATE_LOST}"
        ]
        return None

    async def _start(self) -> int:
        what = f"the kernel for {self.context.language}"
        try:
            async with asyncio.timeout(START_SECONDS), AsyncExitStack() as stack:
                listener = await self._launch(stack)
                exit_, last_words = await _answer(listener, await self._greet(listener.pid))
        except TimeoutError:
            await self.kill()
            raise WrongState(f"{what} did not start in {START_SECONDS} s") from None
        except AgentError as error:
            raise WrongState(f"{what} could not be started: {error}") from error
        if exit_ is None:
            return listener.pid
        why = await self.explain(listener.pid, exit_)
        raise InvalidArgument(f"{what} did not start ({why}): {last_words}".removesuffix(": "))

    async def _launch(self, stack: AsyncExitStack) -> Listener:
        context = self.context
        program = kernels.program(context.language)
        for name in program.names:
            config = commands.Config(name, program.args, program.env, context.cwd)
            command = commands.Command(config, context.user, self.tag, True, None, None)
            try:
                return await commands.launch(self.sandbox, command, False, 0, stack)
            except InvalidArgument as error:
                cause = error.__cause__
                if not (isinstance(cause, AgentError) and cause.step == "exec"):
                    raise
        raise InvalidArgument(
            f"this sandbox cannot run {context.language} cells, which need {program.names[0]} on "
            "its PATH; install that, or use the template code-interpreter-v1"
        )


async def _answer(listener: Listener, frames: Frames) -> tuple[Exit | None, str]:
    """Waits for the end of a greeting, or else of the kernel, and then gives its last words."""
    said = b""
    while not frames.done:
        match await listener.next(START_SECONDS):
            case Exit() as exit_:
                return exit_, said.decode(errors="replace").strip()
            case Output(stream, data) as output:
                if stream is Stream.STDERR:
                    said = (said + data)[-_MAX_LAST_WORDS:]
                for _ in frames.feed(output):
                    pass
    return None, ""
