"""How a command ended, and why."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass

from sandlot.server.agent.processes import Cause, Exit
from sandlot.server.runtime import Machine


@dataclass(frozen=True, slots=True)
class Ended:
    exit_code: int  # -1 after a signal
    status: str
    reasons: tuple[str, ...]
    timed_out: bool

    @property
    def summary(self) -> str:
        return f"{self.status} ({'; '.join(self.reasons)})" if self.reasons else self.status

    @property
    def error(self) -> str | None:
        return self.summary if self.exit_code else None


async def explain(exit_: Exit, machine: Machine, memory_mb: int, disk_mb: int) -> Ended:
    if os.WIFSIGNALED(exit_.wait_status):
        number = os.WTERMSIG(exit_.wait_status)
        name = signal.strsignal(number) if number < signal.NSIG else None
        code, status = -1, f"signal: {(name or str(number)).lower()}"
    else:
        code = os.WEXITSTATUS(exit_.wait_status)
        status = f"exit status {code}"

    explanations = {
        Cause.TIMED_OUT: "it reached its timeout",
        Cause.OUT_OF_MEMORY: f"out of memory: the sandbox has {memory_mb} MiB",
        Cause.OUT_OF_PROCESSES: "the sandbox reached its limit of processes",
        Cause.OUT_OF_DISK: f"the sandbox's disk of {disk_mb} MiB is full",
    }
    with suppress(OSError):  # the sandbox has just died too
        if Cause.OUT_OF_MEMORY in exit_.causes and not await machine.ran_out_of_own_memory():
            explanations[Cause.OUT_OF_MEMORY] = "out of memory on the host, not in the sandbox"
    if code not in (-1, 128 + signal.SIGKILL):  # the victim may have been another command
        explanations[Cause.OUT_OF_MEMORY] = (
            f"meanwhile a process was killed, {explanations[Cause.OUT_OF_MEMORY]}"
        )
    # E2B's CLI knows a kill that it asked for by the bare status.
    asked_for = Cause.SIGNALLED in exit_.causes
    reasons = (text for cause, text in explanations.items() if cause in exit_.causes)
    return Ended(code, status, () if asked_for else tuple(reasons), Cause.TIMED_OUT in exit_.causes)
