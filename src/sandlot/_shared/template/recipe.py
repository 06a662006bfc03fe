"""What a template is to be built from, as the builder has collected it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sandlot._shared.isolation import Isolation

DEFAULT_IMAGE = "e2bdev/base"  # E2B's name for it, which the server takes to mean `base`


@dataclass(frozen=True)
class Image:
    reference: str


@dataclass(frozen=True)
class OtherTemplate:
    name: str


@dataclass(frozen=True)
class Dockerfile:
    text: str
    path: Path | None
    args: Mapping[str, str]
    target: str | None

    def fields(self) -> dict[str, object]:
        target = {"target": self.target} if self.target else {}
        return {"text": self.text, "args": self.args, **target}


@dataclass(frozen=True)
class ImageArchive:
    path: Path
    image: str | None = None
    as_is: bool = False


Base = Image | OtherTemplate | Dockerfile | ImageArchive


@dataclass(frozen=True)
class Step:
    type: Literal["RUN", "COPY", "ENV", "WORKDIR", "USER"]
    args: tuple[str, ...]
    force: bool
    origin: str
    """The file and the line that asked for it."""
    force_upload: bool = False
    resolve_symlinks: bool = False
    gzip: bool | None = None


@dataclass
class Recipe:
    base: Base
    context: Path
    ignore: list[str]
    force: bool
    registry: Mapping[str, str] | None = field(default=None, repr=False)
    steps: list[Step] = field(default_factory=list)
    start: str | None = None
    ready: str | None = None
    name: str | None = None
    isolation: Isolation | None = None
    resources: dict[str, int] = field(default_factory=dict)
    """Under the API's names. Like the two above, they yield to the arguments of `build`."""
