"""The requests that one operation on a build is made of."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter

from sandlot._async.connection import control, no_result, read_json, retrying, send
from sandlot._async.native.backend import iterate_blocking, run_blocking
from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ConnectionConfig
from sandlot._shared.quantities import size
from sandlot._shared.template import names, outcome
from sandlot._shared.template.info import (
    BuildInfo,
    TemplateBuildStatus,
    TemplateBuildStatusResponse,
)
from sandlot._shared.template.logs import OnLogs, note
from sandlot._shared.template.payload import Payload
from sandlot._shared.template.plan import Plan, reading_files
from sandlot._shared.template.recipe import Base, Dockerfile, Recipe
from sandlot.exceptions import (
    BuildException,
    FileUploadException,
    SandlotException,
    TemplateNotFoundException,
)

_LONGEST_POLL = 20
_SECONDS_TO_ABANDON = 5
_ENDED = (TemplateBuildStatus.READY, TemplateBuildStatus.ERROR)


def _path(build: BuildInfo) -> str:
    return f"/templates/{http.segment(build.template_id)}/builds/{http.segment(build.build_id)}"


class AsyncBuildLink:
    def __init__(self, config: ConnectionConfig, operation: str, on_logs: OnLogs | None) -> None:
        self._config = config
        self.operation = operation
        self._on_logs = on_logs

    def _call(
        self, error: type[BuildException] = BuildException, timeout: float | None = None
    ) -> Call:
        call = Call(self._config, self.operation, request_timeout=timeout, missing=error)
        call.refusal, call.hints = error, names.HINTS
        return call

    async def _sources(self, base: Base) -> list[str]:
        if not isinstance(base, Dockerfile):
            return []
        call, path = self._call(), "/sandlot/v1/dockerfiles/sources"
        try:
            return await control(call, "POST", path, lambda got: [*got["sources"]], base.fields())
        except BuildException as error:
            if error.status_code != 400:
                raise
            raise outcome.bad_dockerfile(call, base, error.message) from None

    async def _upload(self, build: BuildInfo, payload: Payload) -> None:
        path = f"/templates/{http.segment(build.template_id)}/files/{payload.hash}"
        call = self._call(FileUploadException)
        if not payload.force and await control(call, "GET", path, itemgetter("present")):
            return
        note(self._on_logs, f"Uploading {payload.label}: {size(payload.size)}")
        route, target = self._config._api_route, f"/sandlot/v1/uploads/{payload.hash}"
        headers = {**self._config.headers, "x-api-key": self._config.api_key}
        headers["content-type"] = "application/octet-stream"

        async def body() -> AsyncIterator[bytes]:
            async for piece in iterate_blocking(payload.pieces(not http.is_loopback(route.host))):
                call.progress()
                yield piece
            call.holds_on = True  # while the server stores it
            call.expect_silence()

        async def once() -> None:
            call.holds_on = False
            await read_json(
                call, await send(call, route, "PUT", target, headers, body()), no_result
            )

        with reading_files():
            await retrying(call, once)

    async def start(self, recipe: Recipe, name: str, options: Mapping[str, object]) -> BuildInfo:
        """The files are read first, so that a missing one leaves nothing on the server."""
        plan = await run_blocking(partial(Plan, recipe, await self._sources(recipe.base)))
        build = await control(
            self._call(),
            "POST",
            "/v3/templates",
            lambda got: BuildInfo(got["templateID"], got["buildID"], name, name, got["tags"]),
            {"name": name, **recipe.resources, **options},
        )
        try:
            for payload in plan.uploads:
                await self._upload(build, payload)
            await control(self._call(), "POST", f"/v2{_path(build)}", no_result, plan.request)
        except BaseException:
            await self._abandon(build)
            raise
        return build

    async def status(
        self, build: BuildInfo, offset: int | None, wait: int | None = None
    ) -> TemplateBuildStatusResponse:
        target = f"{_path(build)}/status{http.query(logsOffset=offset, wait=wait)}"
        return await control(self._call(), "GET", target, TemplateBuildStatusResponse._parse)

    async def _follow(self, build: BuildInfo) -> TemplateBuildStatusResponse:
        patience = self._call().patience() or 2 * _LONGEST_POLL
        offset, wait = 0, max(1, min(_LONGEST_POLL, int(patience / 2)))
        while True:
            page = await self.status(build, offset, wait)
            if page.status in _ENDED and not (page.log_entries and self._on_logs):
                return page
            offset += len(page.log_entries)
            if self._on_logs:
                for entry in page.log_entries:
                    self._on_logs(entry)

    async def finish(self, build: BuildInfo, *, owned: bool, origins: Sequence[str] = ()) -> None:
        """Waits for its end. One that is `owned` is cancelled if the wait is cut short."""
        try:
            end = await self._follow(build)
        except BaseException:
            if owned:
                await self._abandon(build)
            raise
        if end.status == TemplateBuildStatus.ERROR:
            raise outcome.failure(self._call(), end.reason, origins)

    async def prepare(self, name: str) -> BuildInfo:
        """Has a ready-made template built, unless it is. Others may be waiting for that build."""
        call = self._call()
        call.missing = TemplateNotFoundException
        build, status = await control(
            call,
            "POST",
            f"/sandlot/v1/templates/{names.segment(call, name)}/prepare",
            lambda got: (BuildInfo(got["templateID"], got["buildID"], name, name), got["status"]),
        )
        if status == TemplateBuildStatus.READY:
            return build
        note(self._on_logs, f"Building the template {name}. This is done once, and takes a while.")
        end = await self._follow(build)
        if end.status == TemplateBuildStatus.ERROR:
            raise outcome.unprepared(self._call(), end.reason, name)
        return build

    async def cancel(self, build: BuildInfo, timeout: float | None = None) -> bool:
        call = self._call(timeout=timeout)
        try:
            await control(call, "POST", f"/sandlot/v1{_path(build)}/cancel", no_result)
        except BuildException as error:
            if error.status_code != 409:
                raise
            return False
        return True

    async def _abandon(self, build: BuildInfo) -> None:
        with suppress(SandlotException):
            await self.cancel(build, _SECONDS_TO_ABANDON)
