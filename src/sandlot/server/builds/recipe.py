"""What a caller asks a build to do."""

from dataclasses import dataclass, field

from sandlot.server.builds.dockerfile.plan import Plan
from sandlot.server.images.credentials import Credentials
from sandlot.server.images.reference import Reference


@dataclass(frozen=True, slots=True)
class FromTemplate:
    reference: str


@dataclass(frozen=True, slots=True)
class FromArchive:
    files_hash: str
    image: str | None
    as_is: bool  # it is an exported template


@dataclass(frozen=True, slots=True)
class FromDockerfile:
    plan: Plan
    files_hash: str | None


@dataclass(frozen=True, slots=True)
class Step:
    """One of E2B's."""

    type: str
    args: tuple[str, ...]
    files_hash: str | None = None
    force: bool = False


@dataclass(frozen=True, slots=True)
class Recipe:
    base: Reference | FromTemplate | FromArchive | FromDockerfile
    steps: tuple[Step, ...] = ()
    start: str | None = None
    ready: str | None = None
    force: bool = False
    credentials: Credentials | None = field(default=None, repr=False)
