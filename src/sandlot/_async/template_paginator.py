"""Lists of templates, and of a template's builds."""

from collections.abc import Sequence
from typing import Unpack

from sandlot._async.paginator import _Paginator
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams
from sandlot._shared.template import names
from sandlot._shared.template.info import TemplateBuildStatus, TemplateBuildWithTags, TemplateInfo
from sandlot.exceptions import (
    InvalidArgumentException,
    TemplateException,
    TemplateNotFoundException,
)


def _joined(values: Sequence[str] | None, name: str) -> str | None:
    if values is None:
        return None
    if isinstance(values, str) or not all(
        isinstance(each, str) and each.strip() and "," not in each for each in values
    ):
        raise InvalidArgumentException(f"{name} must be a list of words, without commas")
    return ",".join(values) or None


class AsyncTemplatePaginator(_Paginator[TemplateInfo]):
    """Iterate over it for every template, or call `next_items` while `has_next` is true."""

    _operation = "Template.list"
    _error = TemplateException

    async def _page(self, call: Call) -> list[TemplateInfo]:
        call.refusal = TemplateException
        return await self._get(call, "/v2/templates", TemplateInfo._parse)


class AsyncTemplateBuildPaginator(_Paginator[TemplateBuildWithTags]):
    """Iterate over it for every build, or call `next_items` while `has_next` is true."""

    _operation = "Template.list_builds"
    _error = TemplateException

    def __init__(
        self,
        name_or_id: str,
        *,
        statuses: Sequence[TemplateBuildStatus] | None = None,
        tags: Sequence[str] | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        super().__init__(limit, next_token, **opts)
        self._name = name_or_id
        self._filters = {"statuses": _joined(statuses, "statuses"), "tags": _joined(tags, "tags")}
        if not set(statuses or ()) <= set(TemplateBuildStatus):
            raise InvalidArgumentException(f"a status is one of {', '.join(TemplateBuildStatus)}")

    async def _page(self, call: Call) -> list[TemplateBuildWithTags]:
        call.refusal, call.missing = TemplateException, TemplateNotFoundException
        path = f"/templates/{names.untagged(call, self._name)}/builds"
        return await self._get(call, path, TemplateBuildWithTags._parse, **self._filters)
