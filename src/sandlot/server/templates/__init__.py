"""What sandboxes start from."""

from collections.abc import Iterable

from sandlot.server.errors import NotFound
from sandlot.server.model import Build


class Templates:
    def __init__(self, builds: Iterable[Build]) -> None:
        """`builds` come oldest first, and a template's newest is its default."""
        self._by_reference: dict[str, Build] = {}
        for build in builds:
            for name in (build.template_id, build.template_name):
                for reference in (name, f"{name}:default", f"{name}:{build.id}"):
                    self._by_reference[reference] = build

    def has(self, reference: str) -> bool:
        return reference.lower() in self._by_reference

    def resolve(self, reference: str) -> Build:
        if build := self._by_reference.get(reference.lower()):
            return build
        names = sorted({build.template_name for build in self._by_reference.values()})
        raise NotFound(
            f"template {reference!r} does not exist; this server has: {', '.join(names)}"
        )
