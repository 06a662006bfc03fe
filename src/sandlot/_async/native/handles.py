"""A running command, whose output a task receives."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sandlot._async.control import AsyncCommandControl
from sandlot._async.output import AsyncOutput
from sandlot._shared.collector import Collector
from sandlot._shared.process_messages import InputKind
from sandlot._shared.results import CommandResult, OutputT

T = TypeVar("T")
OutputHandler = Callable[[T], object]
"""A function or a coroutine function."""

_tasks: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """A task that runs on after its handle has been dropped."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def notify(handler: OutputHandler[T] | None, value: T) -> None:
    if handler and inspect.isawaitable(result := handler(value)):
        await result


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
        self._failure: Exception | None = None
        self._task = spawn(self._listen(handlers))

    async def _listen(self, handlers: dict[str, OutputHandler[Any] | None]) -> None:
        try:
            while self._collector.end is None:
                for stream, data in self._collector.take(await self._output.next()):
                    await notify(handlers.get(stream), data)
        except Exception as error:
            self._failure = error
        finally:
            await self._output.leave()

    async def _foreground(self) -> CommandResult[OutputT]:
        try:
            return await self.wait()
        finally:
            self._task.cancel()  # which then tells the agent, so that the command is not held up

    async def wait(self) -> CommandResult[OutputT]:
        """Waits for the command to end. A wait that is cancelled can be made again.

        Raises:
            CommandExitException: If it ends with a status other than 0.
            TimeoutException: If it, or the listening, reaches its `timeout`.
            SandboxNotRunningException: If the sandbox ends first.
        """
        await asyncio.wait([self._task])
        if self._failure:
            raise self._failure
        if self._collector.end is None:
            raise self._output.disconnected()
        return self._collector.result(self._output.call)

    async def disconnect(self) -> None:
        """Stops listening. The command runs on, and `connect` goes on from here."""
        if self._task is not asyncio.current_task():
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._output.leave()
