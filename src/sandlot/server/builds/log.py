"""A running build's log. It is stored as it grows, so that it outlasts a crash."""

import asyncio
from collections import deque
from contextlib import suppress

from sandlot.server.errors import Unavailable
from sandlot.server.model import BuildFailure, BuildLine, now
from sandlot.server.store import Store
from sandlot.server.store import builds as rows

MAX_STEP_LINES, MAX_OUTPUT_LINES = 10_000, 100_000
TAIL_LINES = 30
_MAX_HEADING = 200


def failure(heading: BuildLine | None, why: str, tail: list[BuildLine]) -> BuildFailure:
    """E2B's clients show nothing but the message, so that quotes the output too."""
    if heading is None:
        return BuildFailure(why, "base")
    output = [each.message for each in tail if each.kind == "output"][-10:]
    message = "\n".join([f"{heading.message} failed: {why}", *(f"  | {x}" for x in output)])
    return BuildFailure(message, heading.step, tuple(tail))


class BuildLog:
    def __init__(self, store: Store, build_id: str) -> None:
        self.count = 0
        self.grown = asyncio.Event()  # set, and replaced, with each line
        self._store = store
        self._build_id = build_id
        self._unstored: list[BuildLine] = []
        self._heading: BuildLine | None = None
        self._tail = deque[BuildLine](maxlen=TAIL_LINES)
        self._step_lines = 0

    def progress(self) -> str:
        """The step that it is at, and that step's latest output."""
        lines = [*filter(None, [self._heading]), *list(self._tail)[-1:]]
        return ": ".join(each.message.strip()[:80] for each in lines) or "starting"

    def wake(self) -> None:
        self.grown.set()
        self.grown = asyncio.Event()

    def _line(self, level: str, kind: str, message: str) -> BuildLine:
        step = self._heading.step if self._heading else "base"
        return BuildLine(now(), level, kind, step, message.encode(errors="replace").decode())

    def _add(self, line: BuildLine) -> None:
        self._unstored.append(line)
        self.count += 1
        self.wake()

    def begin(self, step: str, heading: str) -> None:
        heading = " ".join(heading.split())
        heading = heading[: _MAX_HEADING - 3] + "..." if len(heading) > _MAX_HEADING else heading
        self._heading = BuildLine(now(), "info", "step", step, heading)
        self._tail.clear()
        self._step_lines = 0
        self._add(self._heading)

    def cached(self) -> None:
        self._add(self._line("info", "cached", "cached"))

    def note(self, message: str, level: str = "info") -> None:
        self._add(self._line(level, "note", message))

    def output(self, text: str) -> None:
        self._tail.append(line := self._line("info", "output", text))
        self._step_lines += 1
        if self._step_lines <= MAX_STEP_LINES and self.count < MAX_OUTPUT_LINES:
            self._add(line)
        elif self._step_lines <= MAX_STEP_LINES + 1:
            self._step_lines = MAX_STEP_LINES + 1
            self.note("the log has no room for the rest of this step's output", "warn")

    def fail(self, why: str) -> BuildFailure:
        self.note(why, "error")
        return failure(self._heading, why, list(self._tail))

    async def flush(self) -> None:
        if lines := self._unstored:
            first, self._unstored = self.count - len(lines), []
            with suppress(Unavailable):
                await self._store.run(rows.add_lines, self._build_id, first, lines)
