"""What the SDK returns about the server's disk."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass
class DiskUse:
    kind: str
    """`templates`, `build cache`, `sandboxes`, `snapshots` or `volumes`."""
    count: int
    size_bytes: int


@dataclass
class TemplateDiskUse:
    template_id: str
    name: str
    builds: int
    size_bytes: int
    unique_bytes: int
    """The part that no other template shares."""


@dataclass
class DiskUsage:
    free_bytes: int
    total_bytes: int
    cache_budget_bytes: int
    usage: list[DiskUse]
    templates: list[TemplateDiskUse]

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        usage = [DiskUse(each["kind"], each["count"], each["bytes"]) for each in data["usage"]]
        templates = [
            TemplateDiskUse(
                each["templateID"], each["name"], each["builds"], each["bytes"], each["uniqueBytes"]
            )
            for each in data["templates"]
        ]
        return cls(
            data["freeBytes"], data["totalBytes"], data["cacheBudgetBytes"], usage, templates
        )
