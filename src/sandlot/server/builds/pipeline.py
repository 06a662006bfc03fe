"""From a recipe to a build: its base, its steps, and then its service."""

import re
from dataclasses import replace

from sandlot.server.builds import actions, e2b_steps, furnishing, portable, service, sources, users
from sandlot.server.builds.dockerfile.stages import Stages
from sandlot.server.builds.job import Job
from sandlot.server.builds.recipe import FromArchive, FromDockerfile, FromTemplate, Recipe
from sandlot.server.builds.stage import USER, Stage
from sandlot.server.errors import CommandFailed
from sandlot.server.layers.editor import Editor
from sandlot.server.model import Build, Service
from sandlot.server.sandboxes import kernels
from sandlot.server.templates import furniture


async def build(job: Job, recipe: Recipe) -> Build:
    base = recipe.base
    job.force = recipe.force
    job.total = (
        (base.plan.length + 1 if isinstance(base, FromDockerfile) else 1) + len(recipe.steps) + 1
    )
    stage = await _base(job, recipe)
    for number, step in enumerate(recipe.steps, 1):
        job.force |= step.force
        with job.step(str(number), e2b_steps.heading(step)):
            stage = await e2b_steps.apply(job, stage, step)
    with job.step("finalize", "finish", can_be_cached=False):
        return await _finish(job, await _with_service(job, stage, recipe))


async def _base(job: Job, recipe: Recipe) -> Stage:
    match recipe.base:
        case FromDockerfile() as dockerfile:
            return await Stages(job, dockerfile, recipe.credentials).build()
        case FromTemplate(reference):
            with job.step("base", f"FROM template {reference.removeprefix('e2bdev/')}"):
                return Stage.of(await job.inherit(reference))
        case FromArchive(files_hash, image, as_is):
            with job.step("base", f"FROM archive {image or ''}"):
                stage, config = await sources.archive(job, files_hash, image)
                return (
                    portable.imported(job, stage, config) if as_is else await _like_e2b(job, stage)
                )
        case reference:
            with job.step("base", f"FROM {reference}"):
                stage, _ = await sources.pull(job, reference, recipe.credentials)
                return await _like_e2b(job, stage)


async def _like_e2b(job: Job, stage: Stage) -> Stage:
    """Whatever the image says, E2B's steps begin as `user`, at home."""
    return replace(await furnishing.furnished(job, stage, like_e2b=True), user=USER)


async def _with_service(job: Job, stage: Stage, recipe: Recipe) -> Stage:
    healthcheck = stage.service.ready if stage.service and stage.service_is_optional else ()
    check = recipe.ready or " ".join(healthcheck)
    if wanted := [x for x in furnishing.FOR_READY_CHECKS if re.search(rf"\b{x} ", check)]:
        stage = await furnishing.with_programs(job, stage, wanted)
    if not (recipe.start or recipe.ready):
        return stage
    ready = await e2b_steps.shell(job, stage, recipe.ready) if recipe.ready else ()
    if stage.service and not recipe.start:
        own = replace(stage.service, ready=ready)
    else:
        start = await e2b_steps.shell(job, stage, recipe.start) if recipe.start else ()
        own = Service(start, ready, stage.user, stage.workdir)
    return replace(stage, service=own, service_is_optional=False)


def _service(stage: Stage) -> Service | None:
    """A warm kernel makes one, even with no commands."""
    if stage.service and (stage.service.start or stage.service.ready):
        return stage.service
    return Service((), (), stage.user, stage.workdir) if kernels.preloaded(stage.env) else None


async def _finish(job: Job, stage: Stage) -> Build:
    def identify(editor: Editor) -> None:
        for path, content in furniture.identity(job.build.template_id, job.build.id).items():
            editor.write(path, content.encode())

    user = await users.identity(job, stage, stage.user)
    has_home = await job.look(
        stage.layers, lambda x: bool((y := x.follow(user.home)) and y.is_folder)
    )
    stage = stage.above(await actions.new_layer(job, stage.layers, identify))
    built = replace(
        job.build,
        layers=stage.layers,
        env=stage.env,
        user=stage.user,
        workdir=stage.workdir or (None if has_home else "/"),
        authorities=await job.look(stage.layers, job.tools.machines.parts.trust.of),
        service=_service(stage),
    )
    if not built.service:
        return built
    try:
        return replace(built, saved=await service.prove(job, built))
    except CommandFailed as error:
        if not stage.service_is_optional:
            raise
        # Docker builds an image whose CMD needs what only its deployment has.
        job.log.note(f"sandboxes will start without the Dockerfile's CMD, since {error}", "warn")
    built = replace(built, service=_service(replace(stage, service=None)))
    return replace(built, saved=await service.prove(job, built)) if built.service else built
