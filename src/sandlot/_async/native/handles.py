"""A running command, whose output a task receives."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from sandlot._async.control import AsyncCommandControl
from sandlot._async.native.backend import notify
from sandlot._async.output import AsyncOutput
from sandlot._shared.collector import Chunk, Collector, End
from sandlot._shared.failures import PAUSED
from sandlot._shared.process_messages import InputKind
from sandlot._shared.results import CommandResult, OutputHandler, OutputT
from sandlot.exceptions import SandboxNotRunningException

_tasks: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """A task that runs on after its handle has been dropped."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class AsyncCommandHandle(AsyncCommandControl[OutputT]):
    """A command or terminal that was started in the background, or connected to."""

    def __init__(
        self,
        output: AsyncOutput,
        collector: Collector,
        takes: InputKind,
        **handlers: OutputHandler[Any] | None,
    ) -> None:
        super().__init__(output, collector, takes)
        self._handlers = handlers
        self._failure: Exception | None = None
        self._paused = False  # the task has ended for that reason, and another can take over
        self._task = spawn(self._listen())

    async def _next(self) -> Chunk | End:
        while True:
            signs = self._link.signs_of_life
            try:
                return await self._output.next()
            except SandboxNotRunningException as error:
                # News of a pause can be overtaken by the answer to the call that resumes it.
                if error.code != PAUSED or signs == self._link.signs_of_life:
                    self._paused = error.code == PAUSED
                    raise

    async def _listen(self) -> None:
        try:
            while self._collector.end is None:
                for stream, data in self._collector.take(await self._next()):
                    await notify(self._handlers.get(stream), data)
        except Exception as error:
            self._failure = error
        finally:
            if not self._paused:
                await self._output.leave()
            elif self._on_resume not in self._link.on_resume:
                self._link.on_resume.append(self._on_resume)

    def _on_resume(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self._task.get_loop().call_soon_threadsafe(self._listen_again)

    def _listen_again(self) -> None:
        if self._paused:
            self._paused, self._failure = False, None
            self._task = spawn(self._listen())

    async def _foreground(self) -> CommandResult[OutputT]:
        try:
            return await self.wait()
        finally:
            self._paused = False  # nobody has the handle, so its handlers must not be called again
            self._task.cancel()  # which then tells the agent, so that the command is not held up

    async def wait(self) -> CommandResult[OutputT]:
        """Waits for the command to end. A wait that is cancelled can be made again.

        Raises:
            CommandExitException: If it ends with a status other than 0.
            TimeoutException: If it, or the listening, reaches its `timeout`.
            SandboxNotRunningException: If the sandbox ends first, or is paused. Once it has been
                resumed, the wait can be made again.
        """
        self._listen_again()
        while not self._task.done():
            await asyncio.wait([self._task])
        if self._failure:
            raise self._failure
        if self._collector.end is None:
            raise self._output.disconnected()
        return self._collector.result(self._output.call)

    async def disconnect(self) -> None:
        """Stops listening. The command runs on, and `connect` goes on from here."""
        if self._paused:
            self._paused, self._failure = False, None
        if self._task is not asyncio.current_task():
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._output.leave()
