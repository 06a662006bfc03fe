"""The calls of `Template` that make a build, and follow or cancel it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Unpack

from sandlot._async.build_link import AsyncBuildLink
from sandlot._async.connection import configure, control, given
from sandlot._async.native.backend import run_blocking
from sandlot._async.template_paginator import AsyncTemplateBuildPaginator
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.isolation import Isolation, checked_isolation
from sandlot._shared.template import exported, names
from sandlot._shared.template.arguments import StrPath, invalid, words
from sandlot._shared.template.bases import TemplateBase
from sandlot._shared.template.builder import TemplateClass, recipe_of
from sandlot._shared.template.info import BuildInfo, TemplateBuildStatusResponse, TemplateDetail
from sandlot._shared.template.logs import LogEntryEnd, LogEntryStart, OnLogs
from sandlot._shared.template.recipe import ImageArchive
from sandlot.exceptions import TemplateException, TemplateNotFoundException


@contextmanager
def _announced(on_logs: OnLogs | None) -> Iterator[None]:
    if on_logs:
        on_logs(LogEntryStart(datetime.now(UTC), "Build started"))
    try:
        yield
    finally:
        if on_logs:
            on_logs(LogEntryEnd(datetime.now(UTC), "Build finished"))


class AsyncBuilding(TemplateBase):
    _bound: ClassVar[ApiParams] = {}

    @classmethod
    async def _call(cls, name: str, opts: ApiParams) -> Call:
        operation = f"Template.{name}"
        config = await configure(merged(cls._bound, opts), operation, None)
        call = Call(config, operation, missing=TemplateNotFoundException)
        call.refusal, call.hints = TemplateException, names.HINTS
        return call

    @classmethod
    async def _link(cls, name: str, opts: ApiParams, on_logs: OnLogs | None) -> AsyncBuildLink:
        call = await cls._call(name, opts)
        return AsyncBuildLink(call.config, call.operation, on_logs)

    @staticmethod
    async def _start(
        link: AsyncBuildLink,
        template: TemplateClass,
        name: str | None,
        tags: Sequence[str] | None,
        skip_cache: bool,
        isolation: Isolation | None,
        **resources: int | None,
    ) -> BuildInfo:
        recipe = recipe_of(template)
        if not (name := name or recipe.name):
            raise invalid("the template has no name", "Pass one to `build`.")
        isolation = checked_isolation(isolation, link.operation) or recipe.isolation
        options = given(
            {"tags": words(tags, "a tag") if tags else None, "isolation": isolation, **resources}
        )
        return await link.start(replace(recipe, force=recipe.force or skip_cache), name, options)

    @classmethod
    async def build(
        cls,
        template: TemplateClass,
        name: str | None = None,
        *,
        alias: str | None = None,
        tags: Sequence[str] | None = None,
        cpu_count: int | None = None,
        max_cpu_count: int | None = None,
        memory_mb: int | None = None,
        max_memory_mb: int | None = None,
        min_free_disk_mb: int | None = None,
        isolation: Isolation | None = None,
        skip_cache: bool = False,
        on_build_logs: OnLogs | None = None,
        **opts: Unpack[ApiParams],
    ) -> BuildInfo:
        """Builds it, and waits. Ctrl-C, or the task's cancellation, cancels the build.

        Args:
            name: `name` or `name:tag`. It leads to this build once that has succeeded. The bare
                name does so only if the build has no tag, or has `default`.
            alias: E2B's older word for `name`.
            tags: More tags for this build.
            cpu_count: With `memory_mb`, the size of the build and of its sandboxes.
            max_cpu_count: With `max_memory_mb`, the most that its sandboxes can be given.
            min_free_disk_mb: The room that its sandboxes must have.
            isolation: With "microvm", neither its steps nor its sandboxes run in a container.
            skip_cache: Runs every step afresh.
            on_build_logs: Gets each entry of the log. `default_build_logger()` prints them.

        Raises:
            BuildException: If it is refused, or fails: then with the step and its last output.
            FileUploadException: If a file to copy is missing or cannot be read.
            DockerfileSyntaxError: With the line.
        """
        link = await cls._link("build", opts, on_build_logs)
        with _announced(on_build_logs):
            build = await cls._start(
                link,
                template,
                name or alias,
                tags,
                skip_cache,
                isolation,
                cpuCount=cpu_count,
                maxCpuCount=max_cpu_count,
                memoryMB=memory_mb,
                maxMemoryMB=max_memory_mb,
                minFreeDiskMb=min_free_disk_mb,
            )
            origins = [step.origin for step in recipe_of(template).steps]
            await link.finish(build, owned=True, origins=origins)
        return build

    @classmethod
    async def build_in_background(
        cls,
        template: TemplateClass,
        name: str | None = None,
        *,
        alias: str | None = None,
        tags: Sequence[str] | None = None,
        cpu_count: int | None = None,
        max_cpu_count: int | None = None,
        memory_mb: int | None = None,
        max_memory_mb: int | None = None,
        min_free_disk_mb: int | None = None,
        isolation: Isolation | None = None,
        skip_cache: bool = False,
        on_build_logs: OnLogs | None = None,
        **opts: Unpack[ApiParams],
    ) -> BuildInfo:
        """As `build`, but returns once the files are uploaded. `wait_for_build` follows it."""
        return await cls._start(
            await cls._link("build_in_background", opts, on_build_logs),
            template,
            name or alias,
            tags,
            skip_cache,
            isolation,
            cpuCount=cpu_count,
            maxCpuCount=max_cpu_count,
            memoryMB=memory_mb,
            maxMemoryMB=max_memory_mb,
            minFreeDiskMb=min_free_disk_mb,
        )

    @classmethod
    async def prepare(
        cls, name: str, *, on_build_logs: OnLogs | None = None, **opts: Unpack[ApiParams]
    ) -> BuildInfo:
        """Builds a ready-made template ahead of its first use, and waits.

        For a template that is built already, it returns at once. Ctrl-C leaves the build running.

        Raises:
            BuildException: If the build fails.
        """
        link = await cls._link("prepare", opts, on_build_logs)
        with _announced(on_build_logs):
            return await link.prepare(name)

    @classmethod
    async def import_from(
        cls,
        path: StrPath,
        name: str | None = None,
        *,
        tags: Sequence[str] | None = None,
        isolation: Isolation | None = None,
        on_build_logs: OnLogs | None = None,
        **opts: Unpack[ApiParams],
    ) -> BuildInfo:
        """Adds a template that `export_to` wrote, by default under the name that it had.

        Its size, user, and start and ready commands come from the file. It fails as `build` does.
        """
        template = TemplateBase().from_archive(path)
        had = await run_blocking(exported.name_in, Path(path))
        template._recipe.base = ImageArchive(Path(path), as_is=True)
        link = await cls._link("import_from", opts, on_build_logs)
        with _announced(on_build_logs):
            build = await cls._start(
                link, template, name or had, tags, skip_cache=False, isolation=isolation
            )
            await link.finish(build, owned=True)
        return build

    @classmethod
    async def _found(cls, operation: str, build: BuildInfo | str, opts: ApiParams) -> BuildInfo:
        if isinstance(build, BuildInfo):
            return build
        call = await cls._call(operation, opts)
        if not isinstance(build, str):
            raise call.invalid(f"a build is a BuildInfo or a name, not a {type(build).__name__}")
        name, colon, version = build.partition(":")
        path = f"/v2/templates/{names.segment(call, name)}"
        template = (await control(call, "GET", path, TemplateDetail._parse)).template_id
        async for each in AsyncTemplateBuildPaginator(template, **call.config.get_api_params()):
            if not colon or version.lower() in (each.build_id, *each.tags):
                return BuildInfo(template, each.build_id, name, name, each.tags)
        hint = f"`sandlot template info {name}` lists its builds."
        raise call.error(TemplateNotFoundException, f"there is no build {build}", hint=hint)

    @classmethod
    async def get_build_status(
        cls, build_info: BuildInfo | str, logs_offset: int | None = None, **opts: Unpack[ApiParams]
    ) -> TemplateBuildStatusResponse:
        """Its status now, and the next page of its log after `logs_offset` entries.

        A build can also be given as `name` for the newest, or as `name:tag` or `name:build_id`.
        """
        build = await cls._found("get_build_status", build_info, opts)
        return await (await cls._link("get_build_status", opts, None)).status(build, logs_offset)

    @classmethod
    async def wait_for_build(
        cls,
        build_info: BuildInfo | str,
        on_build_logs: OnLogs | None = None,
        **opts: Unpack[ApiParams],
    ) -> BuildInfo:
        """Gives a build's log from its start until it ends. Ctrl-C leaves the build running.

        Raises:
            BuildException: If it failed or was cancelled.
        """
        build = await cls._found("wait_for_build", build_info, opts)
        link = await cls._link("wait_for_build", opts, on_build_logs)
        with _announced(on_build_logs):
            await link.finish(build, owned=False)
        return build

    @classmethod
    async def cancel_build(cls, build_info: BuildInfo | str, **opts: Unpack[ApiParams]) -> bool:
        """Stops a build. False if it had already succeeded."""
        build = await cls._found("cancel_build", build_info, opts)
        return await (await cls._link("cancel_build", opts, None)).cancel(build)
