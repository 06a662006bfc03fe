"""What git reports about a repository."""

from dataclasses import dataclass
from typing import Literal, Self

GitResetMode = Literal["soft", "mixed", "hard", "merge", "keep"]

# In order of precedence, for a file whose two columns differ.
_WORDS = {"R": "renamed", "C": "copied", "D": "deleted", "A": "added", "M": "modified"}
_WORDS |= {"T": "typechange", "?": "untracked"}
_FIELDS_BEFORE_NAME = {"1": 8, "2": 9, "u": 10, "?": 1}


@dataclass
class GitFileStatus:
    name: str
    status: str
    """conflict, renamed, copied, deleted, added, modified, typechange or untracked."""
    index_status: str
    working_tree_status: str
    staged: bool
    renamed_from: str | None = None


@dataclass
class GitStatus:
    current_branch: str | None
    upstream: str | None
    ahead: int
    behind: int
    detached: bool
    file_status: list[GitFileStatus]

    @classmethod
    def _parse(cls, output: str) -> Self:
        """Of `git status --porcelain=2 --branch -z`."""
        branch: dict[str, str] = {}
        files = []
        records = iter(output.split("\0"))
        for record in records:
            kind = record[:1]
            if kind == "#":
                _, name, branch[name] = record.split(" ", 2)
            elif kind in _FIELDS_BEFORE_NAME:
                fields = record.split(" ", _FIELDS_BEFORE_NAME[kind])
                columns = "??" if kind == "?" else fields[1].replace(".", " ")
                index, tree = columns[0], columns[1]
                words = [word for letter, word in _WORDS.items() if letter in columns]
                status = "conflict" if kind == "u" else [*words, "unknown"][0]
                source = next(records) if kind == "2" else None
                files.append(
                    GitFileStatus(fields[-1], status, index, tree, index not in " ?", source)
                )
        ahead, behind = (int(count[1:]) for count in branch.get("branch.ab", "+0 -0").split())
        head = None if branch["branch.head"] == "(detached)" else branch["branch.head"]
        return cls(head, branch.get("branch.upstream"), ahead, behind, head is None, files)

    def _count(self, status: str) -> int:
        return sum(each.status == status for each in self.file_status)

    @property
    def total_count(self) -> int:
        return len(self.file_status)

    @property
    def staged_count(self) -> int:
        return sum(each.staged for each in self.file_status)

    @property
    def unstaged_count(self) -> int:
        return self.total_count - self.staged_count

    @property
    def untracked_count(self) -> int:
        return self._count("untracked")

    @property
    def conflict_count(self) -> int:
        return self._count("conflict")

    @property
    def is_clean(self) -> bool:
        return not self.file_status

    @property
    def has_changes(self) -> bool:
        return not self.is_clean

    @property
    def has_staged(self) -> bool:
        return self.staged_count > 0

    @property
    def has_untracked(self) -> bool:
        return self.untracked_count > 0

    @property
    def has_conflicts(self) -> bool:
        return self.conflict_count > 0


@dataclass
class GitBranches:
    branches: list[str]
    current_branch: str | None
    """None while HEAD is detached."""

    @classmethod
    def _parse(cls, output: str) -> Self:
        """Of lines that are `%(HEAD)` and a name."""
        lines = [line for line in output.split("\n") if line]
        current = next((line[1:] for line in lines if line[0] == "*"), None)
        return cls([line[1:] for line in lines], current)
