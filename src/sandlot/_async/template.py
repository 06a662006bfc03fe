"""What sandboxes are made from."""

import builtins
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Unpack

from sandlot._async.building import AsyncBuilding
from sandlot._async.connection import control, no_result, retrying, send
from sandlot._async.native.backend import run_blocking
from sandlot._async.template_paginator import AsyncTemplateBuildPaginator, AsyncTemplatePaginator
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.entries import TransferProgress
from sandlot._shared.template import exported, names
from sandlot._shared.template.arguments import StrPath, word, words
from sandlot._shared.template.disk import DiskUsage
from sandlot._shared.template.info import (
    TemplateBuildStatus,
    TemplateDetail,
    TemplateTag,
    TemplateTagInfo,
)
from sandlot.exceptions import TemplateException, TemplateNotFoundException


class AsyncTemplate(AsyncBuilding):
    """An instance begins a template, and the class builds and manages them.

    ```python
    template = AsyncTemplate().from_base_image().pip_install("requests")
    await AsyncTemplate.build(template, "scraper")
    ```

    Calls on the class take `ApiParams`. Those about a stored template take its name or id, and
    raise `TemplateNotFoundException` if there is none, or `TemplateException` for other refusals.
    """

    @classmethod
    def list(
        cls, *, limit: int | None = None, next_token: str | None = None, **opts: Unpack[ApiParams]
    ) -> AsyncTemplatePaginator:
        """Lists templates, in pages of `limit`: 100 at most."""
        return AsyncTemplatePaginator(limit, next_token, **merged(cls._bound, opts))

    @classmethod
    def list_builds(
        cls,
        name_or_id: str,
        *,
        statuses: Sequence[TemplateBuildStatus] | None = None,
        tags: Sequence[str] | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> AsyncTemplateBuildPaginator:
        """Lists a template's builds, newest first: those with any of `statuses` and of `tags`."""
        return AsyncTemplateBuildPaginator(
            name_or_id,
            statuses=statuses,
            tags=tags,
            limit=limit,
            next_token=next_token,
            **merged(cls._bound, opts),
        )

    @classmethod
    async def get_info(cls, name_or_id: str, **opts: Unpack[ApiParams]) -> TemplateDetail:
        """Its names, counts and times, and its default build."""
        call = await cls._call("get_info", opts)
        path = f"/v2/templates/{names.untagged(call, name_or_id)}"
        return await control(call, "GET", path, TemplateDetail._parse)

    @classmethod
    async def exists(cls, name: str, **opts: Unpack[ApiParams]) -> bool:
        """Whether a template has that name."""
        call = await cls._call("exists", opts)
        try:
            await control(call, "GET", f"/templates/aliases/{names.segment(call, name)}", no_result)
        except TemplateNotFoundException:
            return False
        except TemplateException as error:
            if error.status_code != 403:  # which says that it is another team's
                raise
        return True

    @classmethod
    async def alias_exists(cls, alias: str, **opts: Unpack[ApiParams]) -> bool:
        """E2B's older name for `exists`."""
        return await cls.exists(alias, **opts)

    @classmethod
    async def delete(cls, name_or_id: str, **opts: Unpack[ApiParams]) -> bool:
        """Deletes it, with all its builds, unless sandboxes use it. False if there was none."""
        call = await cls._call("delete", opts)
        try:
            path = f"/templates/{names.untagged(call, name_or_id)}"
            await control(call, "DELETE", path, no_result)
        except TemplateNotFoundException:
            return call.may_have_acted
        return True

    @classmethod
    async def assign_tags(
        cls, target_name: str, tags: str | Sequence[str], **opts: Unpack[ApiParams]
    ) -> TemplateTagInfo:
        """Gives tags to the build that `name`, `name:tag` or `name:build_id` leads to.

        A tag that another build has is moved. The tag `default` is what the bare name starts.
        """
        call = await cls._call("assign_tags", opts)
        body = {"target": word(target_name, "target_name"), "tags": words(tags, "tags")}
        return await control(call, "POST", "/templates/tags", TemplateTagInfo._parse, body)

    @classmethod
    async def remove_tags(
        cls, name: str, tags: str | Sequence[str], **opts: Unpack[ApiParams]
    ) -> None:
        """Removes tags, other than `default`."""
        call = await cls._call("remove_tags", opts)
        body = {"name": word(name, "name"), "tags": words(tags, "tags")}
        await control(call, "DELETE", "/templates/tags", no_result, body)

    @classmethod
    async def get_tags(
        cls, template_id: str, **opts: Unpack[ApiParams]
    ) -> builtins.list[TemplateTag]:
        """Its tags, each with its build."""
        call = await cls._call("get_tags", opts)
        path = f"/templates/{names.untagged(call, template_id)}/tags"
        return await control(call, "GET", path, lambda got: [*map(TemplateTag._parse, got)])

    @classmethod
    async def _set_public(
        cls, operation: str, name: str, public: bool, opts: ApiParams
    ) -> builtins.list[str]:
        call = await cls._call(operation, opts)
        path = f"/v2/templates/{names.untagged(call, name)}"
        return await control(call, "PATCH", path, lambda got: [*got["names"]], {"public": public})

    @classmethod
    async def publish(cls, name_or_id: str, **opts: Unpack[ApiParams]) -> builtins.list[str]:
        """Lets the server's other teams use it. Returns the names by which they can."""
        return await cls._set_public("publish", name_or_id, True, opts)

    @classmethod
    async def unpublish(cls, name_or_id: str, **opts: Unpack[ApiParams]) -> None:
        """Keeps it to this team again."""
        await cls._set_public("unpublish", name_or_id, False, opts)

    @classmethod
    async def export_to(
        cls,
        name: str,
        path: StrPath,
        *,
        on_progress: Callable[[TransferProgress], object] | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        """Writes `name` or `name:tag` to a file, as an OCI archive for `import_from`.

        The file is replaced once all has arrived. A broken download starts again.
        """
        call = await cls._call("export_to", opts)
        config, target = call.config, f"/sandlot/v1/templates/{names.segment(call, name)}/export"
        headers = {**config.headers, "x-api-key": config.api_key}
        call.holds_on = True
        call.expect_silence()
        with exported.replacing(Path(word(path, "path"))) as file:

            async def once() -> None:
                file.seek(0)
                file.truncate()
                response = await send(call, config._api_route, "GET", target, headers)
                try:
                    while piece := await response.read(call.patience):
                        await run_blocking(file.write, piece)
                        call.progress()
                        if on_progress:
                            on_progress(TransferProgress(file.tell(), None))
                finally:
                    response.close()

            await retrying(call, once)

    @classmethod
    async def get_disk_usage(cls, **opts: Unpack[ApiParams]) -> DiskUsage:
        """What uses the server's disk, by kind and by template."""
        call = await cls._call("get_disk_usage", opts)
        return await control(call, "GET", "/sandlot/v1/disk", DiskUsage._parse)

    @classmethod
    async def clear_build_cache(cls, **opts: Unpack[ApiParams]) -> int:
        """Drops the cached steps and images that no template uses. Returns the bytes freed."""
        call = await cls._call("clear_build_cache", opts)
        return int(
            await control(call, "DELETE", "/sandlot/v1/build-cache", itemgetter("freedBytes"))
        )
