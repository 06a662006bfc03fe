"""What the server has acknowledged, and what has gone wrong."""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field


class Mismatch(Exception):
    """The server has something other than what it acknowledged."""


def expect(what, found, wanted):
    if found != wanted:
        raise Mismatch(f"{what} is {found!r:.200}, not {wanted!r:.200}")


@dataclass
class Record:
    """Of one sandbox, for the audit after its end."""

    commands: list[str] | None  # None if it keeps no transcript
    end: str = "killed"


class Ledger:
    def __init__(self):
        self.sandboxes = {}  # a Record for each id
        self.volume_files = {}  # by volume and path
        self.secrets = defaultdict(dict)  # by name and version: who wrote it
        self.crashes = 0
        self.counts = Counter()
        self.failures = []

    def fail(self, message):
        self.failures.append(message)
        print(f"FAILED {message}", file=sys.stderr, flush=True)


@dataclass
class Contents:
    """What one sandbox must hold."""

    files: dict[str, bytes] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # each was appended by a command of its own
    crashes_at: dict[str, int] = field(default_factory=dict)  # the count as each was acknowledged

    def copy(self, memory=True):
        files = {k: v for k, v in self.files.items() if memory or not k.startswith("/dev/shm/")}
        return Contents(files, [*self.lines], {**self.crashes_at})
