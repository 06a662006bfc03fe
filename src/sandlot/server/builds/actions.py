"""What a step can do to a stage. Each is taken from the cache where it can be."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from sandlot.server.builds import machine
from sandlot.server.builds.job import Job, Made
from sandlot.server.builds.stage import Stage
from sandlot.server.isolation import Isolation
from sandlot.server.layers import workers
from sandlot.server.layers.copying import Copy
from sandlot.server.layers.editor import Editor, Owner, editing
from sandlot.server.layers.erofs import Parts
from sandlot.server.layers.reader import Stack, resolve
from sandlot.server.layers.workers import LAYERS, Output
from sandlot.server.model import Authorities, Size
from sandlot.server.runtime import Export
from sandlot.server.sandboxes.console import Console, Order
from sandlot.server.tasks import uncancelled
from sandlot.server.templates import trust

MAX_DEPTH = 24
_SHARED_DEPTH = 12  # the lowest are the likeliest to be another template's too


@dataclass(frozen=True, slots=True)
class Loan:
    """Files that a command sees, and that are no part of its result."""

    layers: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()

    def __add__(self, other: "Loan") -> "Loan":
        return Loan(self.layers + other.layers, self.paths + other.paths)


async def new_layer(
    job: Job, beneath: Sequence[str], change: Callable[[Editor], object]
) -> str | None:
    def write() -> bool:
        with editing(job.paths(beneath), draft, job.room()) as editor:
            change(editor)
        return bool(editor.writer.root.entries)

    with job.draft() as draft:
        return await job.keep(draft) if await uncancelled(asyncio.to_thread(write)) else None


async def edited(
    job: Job,
    beneath: Sequence[str],
    what: Sequence[object],
    change: Callable[[Editor], object],
    shown: bool = True,
) -> str | None:
    """`what` must say all that `change` depends on, apart from the files beneath."""

    async def make() -> Made:
        return await new_layer(job, beneath, change), None

    return (await job.memo(("edit", beneath, *what), make, forcible=shown, shown=shown)).blob


async def edit(
    job: Job, stage: Stage, what: Sequence[object], change: Callable[[Editor], object]
) -> Stage:
    layer = await edited(job, stage.layers, what, change)
    return await shallow(job, stage.above(layer)) if layer else stage


async def make_folder(job: Job, stage: Stage, path: str, owner: Owner) -> Stage:
    def make(editor: Editor) -> None:
        if not editor.is_folder(real := editor.resolve(path)):
            editor.make_folders(real, owner)

    return await edit(job, stage, ("folder", path, owner), make)


async def copied(
    job: Job, beneath: Sequence[str], source: Sequence[str], order: Copy
) -> str | None:
    """A second key, of the files themselves, ignores their times and the rest of the source."""

    async def make() -> Made:
        with job.draft() as draft, job.draft() as spare:
            content = await workers.run(
                LAYERS,
                "copy_files",
                order=asdict(order),
                source=job.paths(source),
                beneath=job.paths(beneath),
                target=Output(draft),
                spare=Output(spare),
                max_bytes=job.room(),
            )

            async def keep() -> Made:
                return await job.keep(draft) if content else None, None

            return (await job.memo(("copied", beneath, content), keep)).blob, None

    return (await job.memo(("copy", beneath, source, asdict(order)), make, shown=False)).blob


async def copy(job: Job, stage: Stage, source: Sequence[str], order: Copy) -> Stage:
    return await shallow(job, stage.above(await copied(job, stage.layers, source, order)))


async def run(
    job: Job,
    stage: Stage,
    order: Order,
    loan: Loan | None = None,
    internet: bool = True,
    unkeyed: Mapping[str, str] = {},
) -> Stage:
    """`unkeyed` are variables that the cache takes no notice of."""
    tools, loan, isolation = job.tools, loan or Loan(), job.isolation

    def survey(stack: Stack) -> tuple[Authorities, list[Parts], list[Parts]]:
        lent = [resolve(path, stack.target) for path in loan.paths]
        above = {path[:depth] for path in lent for depth in range(1, len(path))}
        omit = [*lent, *(resolve(path, lambda _: None) for path in trust.NEVER_BUILT)]
        stubs = [path for path in above if not stack.find(path)]
        return tools.machines.parts.trust.of(stack), omit, stubs

    async def make() -> Made:
        authorities, omit, stubs = await job.look(stage.layers, survey)
        build = replace(job.build, layers=stage.layers + loan.layers, authorities=authorities)
        system = await tools.machines.parts.system(build, tools.settings.max_layer_mb, isolation)
        size = _size(job)
        with job.draft() as draft:
            async with machine.started(job, system, size, for_layer=True) as guest:
                async with machine.connected(job, guest, internet):
                    await Console(guest, size.memory_mb, system.disk_mb).run(
                        replace(order, env={**unkeyed, **order.env}), job.log.output
                    )
                export = Export(draft, job.room(), omit, stubs)
                changed = await tools.machines.runtime.export(guest, export)
            return await job.keep(draft) if changed else None, None

    # A command may do more in a VM. Keys that are stored already have no word for a container.
    where = () if isolation is Isolation.CONTAINER else (isolation,)
    step = "run", asdict(order), asdict(loan), internet, *where
    layer = (await job.memo((stage.history, *step), make)).blob
    return await shallow(job, stage.above(layer, *step))


def _size(job: Job) -> Size:
    """Installing and compiling take more than running does."""
    settings, own = job.tools.settings, job.tools.pool.size_of(job.build.shape)
    largest = job.tools.capacity.largest
    return Size(
        min(max(own.cpus, settings.default_cpus), largest.cpus),
        min(max(own.memory_mb, settings.build_memory_mb), largest.memory_mb),
    )


async def shallow(job: Job, stage: Stage) -> Stage:
    """The same files, in no more than MAX_DEPTH layers."""
    if len(stage.layers) <= MAX_DEPTH:
        return stage
    beneath, layers = stage.layers[:_SHARED_DEPTH], stage.layers[_SHARED_DEPTH:]

    async def make() -> Made:
        with job.draft() as draft:
            changed = await workers.run(
                LAYERS,
                "merge_layers",
                layers=job.paths(layers),
                beneath=job.paths(beneath),
                target=Output(draft),
                max_bytes=job.tools.collector.room(),
            )
            return await job.keep(draft) if changed else None, None

    merged = (await job.memo(("merge", stage.layers), make, forcible=False, shown=False)).blob
    return replace(stage, layers=(*beneath, merged) if merged else beneath)
