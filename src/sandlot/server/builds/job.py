"""One running build: its log, its scratch files, and its share of the cache."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from sandlot.server.builds.cache import Cache, key_of
from sandlot.server.builds.collector import Collector
from sandlot.server.builds.log import BuildLog
from sandlot.server.errors import InvalidArgument
from sandlot.server.folder import discard
from sandlot.server.images.registry import Registries
from sandlot.server.images.web import Web
from sandlot.server.isolation import Isolation
from sandlot.server.layers.editor import viewing
from sandlot.server.layers.reader import Stack
from sandlot.server.model import MIB, Build, CacheEntry, Shape
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.machines import Machines
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pool import Pool
from sandlot.server.sandboxes.self_test import SelfTest
from sandlot.server.settings import Settings
from sandlot.server.tasks import uncancelled

T = TypeVar("T")
Made = tuple[str | None, object]  # a file's digest if there is one, and a value

_TRANSFERS = 4
_MOST_CPUS, _MOST_MB = 1024, 2 << 20


@dataclass(frozen=True, slots=True)
class Tools:
    """What all builds share."""

    settings: Settings
    cache: Cache
    collector: Collector
    machines: Machines
    pool: Pool
    capacity: Capacity
    networking: Networking
    self_test: SelfTest
    registries: Registries
    web: Web
    _turns: WeakValueDictionary[object, asyncio.Semaphore] = field(
        default_factory=WeakValueDictionary
    )

    def turns(self, *subject: object) -> asyncio.Semaphore:
        """Each subject has its own, so that a registry that is slow holds up no other."""
        return self._turns.setdefault(subject, asyncio.Semaphore(_TRANSFERS))

    def check(self, shape: Shape) -> None:
        """More CPUs than the host has are no fault: its sandboxes get all that there are."""
        most = {"cpus": _MOST_CPUS, "memory_mb": _MOST_MB, "free_disk_mb": _MOST_MB}
        for name, value in asdict(replace(shape, isolation=None)).items():
            if value is None:
                continue
            least, limit = int(name != "free_disk_mb"), most[name.removeprefix("max_")]
            if not least <= value <= limit:
                raise InvalidArgument(f"a template's {name} must be from {least} to {limit:,}")
        size = self.pool.size_of(shape)
        self.capacity.check_size(size, Shape())
        if (shape.cpus or 1) > (shape.max_cpus or _MOST_CPUS) or (
            shape.memory_mb or 0
        ) > size.memory_mb:
            raise InvalidArgument("a template's size cannot be more than its own maximum")


@dataclass(slots=True)
class Job:
    tools: Tools
    team_id: str | None
    build: Build  # as it was asked for, with no layers
    log: BuildLog
    scratch: Path
    pins: set[str]
    uploads: Mapping[str, str]  # the digest of each that it names, by the client's hash
    template: Callable[[str], Awaitable[Build]]  # finds another, whose layers then stay
    force: bool = False  # from here on, nothing is taken from the cache
    total: int = 0
    _begun: int = 0
    _looked: bool = False
    _missed: bool = False

    @property
    def isolation(self) -> Isolation:
        """Of its next step, since a team's can change while it runs."""
        return self.tools.machines.isolating.usual(self.team_id, self.build.shape)

    async def inherit(self, reference: str) -> Build:
        """A template that this one takes files from, and so its need of a VM too."""
        parent = await self.template(reference)
        if isolation := parent.shape.isolation:
            self.build = replace(self.build, shape=replace(self.build.shape, isolation=isolation))
        return parent

    @contextmanager
    def step(self, name: str, heading: str, can_be_cached: bool = True) -> Iterator[None]:
        self._begun += 1
        self._looked, self._missed = False, not can_be_cached
        self.log.begin(name, f"[{self._begun}/{self.total}] {heading}")
        yield
        if self._looked and not self._missed:
            self.log.cached()

    async def memo(
        self,
        parts: Sequence[object],
        make: Callable[[], Awaitable[Made]],
        *,
        forcible: bool = True,
        shown: bool = True,
    ) -> CacheEntry:
        """Unless it is `shown`, having to make it does not count as work of the step's."""
        cache, key = self.tools.cache, key_of(self.team_id, *parts)
        self._looked = True
        async with cache.lock(key):
            if not (self.force and forcible) and (entry := cache.get(key)):
                self.pins.update(filter(None, [entry.blob]))
                return entry
            self._missed |= shown
            return await cache.put(key, self.team_id, *await make())

    @contextmanager
    def draft(self) -> Iterator[Path]:
        path = self.scratch / uuid.uuid4().hex
        try:
            yield path
        finally:
            discard(path)

    async def keep(self, draft: Path) -> str:
        return await self.tools.cache.add(draft, self.pins)

    def paths(self, layers: Sequence[str]) -> list[Path]:
        return [*map(self.tools.cache.path, layers)]

    def room(self) -> int:
        """The most that one more layer may take."""
        return min(self.tools.settings.max_layer_mb * MIB, self.tools.collector.room())

    async def look(self, layers: Sequence[str], question: Callable[[Stack], T]) -> T:
        def look() -> T:
            with viewing(self.paths(layers)) as stack:
                return question(stack)

        return await uncancelled(asyncio.to_thread(look))
