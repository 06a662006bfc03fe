"""The two transfers that are too large for the control plane: builds' uploads, and exports."""

import asyncio
import hmac
import re
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlencode

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from sandlot.server.builds import portable
from sandlot.server.builds.queue import Builds
from sandlot.server.builds.uploads import Uploads
from sandlot.server.errors import DiskFull, InvalidArgument, Unauthenticated
from sandlot.server.folder import discard
from sandlot.server.proxy.site import Site
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates.catalogue import Templates

UPLOADS = "/sandlot/v1/uploads/"
_EXPORT = re.compile(r"/sandlot/v1/templates/(.+)/export")
_LINK_SECONDS = 3600
_EXPORTS_AT_ONCE = 2


class BuildFiles:
    def __init__(
        self,
        builds: Builds,
        templates: Templates,
        keys: Keys,
        tokens: Tokens,
        site: Site,
        scratch: Path,
    ) -> None:
        self.uploads = Uploads(builds.tools, scratch)
        self._builds = builds
        self._templates = templates
        self._keys = keys
        self._tokens = tokens
        self._site = site
        self._scratch = scratch
        self._exporting = asyncio.Semaphore(_EXPORTS_AT_ONCE)

    @staticmethod
    def serves(scope: Scope) -> bool:
        method, path = scope["method"], scope["path"]
        return (
            path.startswith(UPLOADS)
            if method == "PUT"
            else method == "GET" and bool(_EXPORT.fullmatch(path))
        )

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if export := _EXPORT.fullmatch(scope["path"]):
            file = await self._export(self._team(scope), export[1])
            try:
                await _download(file)(scope, receive, send)
            finally:
                await asyncio.to_thread(file.close)
            return
        try:
            await self._upload(request, scope["path"].removeprefix(UPLOADS))
        except ClientDisconnect:
            return
        await Response(status_code=204)(scope, receive, send)

    def _team(self, scope: Scope) -> str:
        return self._keys.admit(dict(scope["headers"])).team_id

    def _signature(self, team_id: str, files_hash: str, expires: str) -> str:
        return self._tokens.derive("upload", f"{files_hash} {expires!r} {team_id}")

    def upload_url(self, request: Request, team_id: str, files_hash: str) -> str:
        """E2B's clients send no key with the files."""
        origin = self._site.public_url or f"{request.url.scheme}://{request.url.netloc}"
        expires = str(int(time.time()) + _LINK_SECONDS)
        signature = self._signature(team_id, files_hash, expires)
        query = urlencode({"team": team_id, "expires": expires, "signature": signature})
        return f"{origin}{UPLOADS}{files_hash}?{query}"

    async def _upload(self, request: Request, files_hash: str) -> None:
        team_id, expires, given = (
            request.query_params.get(name, "") for name in ("team", "expires", "signature")
        )
        if not given:
            team_id = self._team(request.scope)
        elif not hmac.compare_digest(
            self._signature(team_id, files_hash, expires).encode(), given.encode()
        ):
            raise Unauthenticated("the upload's signature is wrong")
        elif int(expires) < time.time():
            raise Unauthenticated("the upload's link has expired; ask for another")
        if not re.fullmatch("[0-9a-f]{64}", files_hash):
            raise InvalidArgument("an upload's hash is 64 hexadecimal digits")
        length = int(request.headers.get("content-length", 0))
        try:
            await self.uploads.receive(team_id, files_hash, request.stream(), length)
        except OSError as error:
            raise DiskFull(f"the host could not store the upload: {error.strerror}") from error

    async def _export(self, team_id: str, reference: str) -> BinaryIO:
        """The file has no name, so it goes when it is closed."""
        await self._builds.own.prepare(team_id, reference)
        tools, build = self._builds.tools, self._templates.resolve(team_id, reference)
        draft = self._scratch / f"export-{uuid.uuid4()}"
        try:
            with tools.cache.pinning() as pins:
                pins.update(build.layers)
                await tools.machines.parts.gather(map(tools.cache.path, build.layers))
                async with self._exporting:
                    size = sum(tools.cache.sizes[each] for each in build.layers)
                    await tools.collector.make_room(size)
                    with tools.capacity.taking_disk(size):
                        await portable.write(build, [*map(tools.cache.path, build.layers)], draft)
            return draft.open("rb")
        finally:
            discard(draft)


def _download(file: BinaryIO) -> Response:
    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await asyncio.to_thread(file.read, 1 << 20):
            yield chunk

    size = file.seek(0, 2)
    file.seek(0)
    headers = {"content-length": str(size), "x-content-type-options": "nosniff"}
    return StreamingResponse(chunks(), headers=headers, media_type="application/x-tar")
