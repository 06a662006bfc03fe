"""Asking one server about one repository: finding its scheme, and logging in."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from urllib.parse import urlencode

from sandlot._shared.http import basic
from sandlot.server.errors import (
    InvalidArgument,
    LimitReached,
    NotFound,
    PermissionDenied,
    SandlotError,
    Unavailable,
)
from sandlot.server.images import documents, ecr
from sandlot.server.images.challenge import Challenge
from sandlot.server.images.credentials import Aws, Basic, Gcp
from sandlot.server.images.sources import Source
from sandlot.server.images.urls import Url
from sandlot.server.images.web import Response, Unreachable, Web, http_date

_MAX_ANSWER = 64 << 10
_MAX_LOGINS = 2  # for one request


class Busy(LimitReached):
    """The server asks to be tried later."""

    def __init__(self, response: Response) -> None:
        self.status = response.status
        state = "is limiting requests" if self.status == 429 else "is unavailable"
        super().__init__(f"{response.url.authority} {state} (status {self.status})")
        after = response.header("retry-after")
        self.seconds: float | None = None
        if re.fullmatch(r"[0-9]{1,9}", after):
            self.seconds = int(after)
        elif moment := http_date(after):
            self.seconds = moment - time.time()


async def _codes(response: Response) -> str:
    """Only the codes of a registry's errors: its sentences could quote a credential."""
    with suppress(SandlotError):
        body = await response.read(_MAX_ANSWER)
        if found := re.search(rb'"code"\s*:\s*"([A-Z_]{1,40})"', body):
            return f", {found[1].decode()}"
    return ""


class Session:
    def __init__(self, web: Web, source: Source) -> None:
        self._web = web
        self._source = source
        self._origin = ""
        self._authorization: dict[str, str] = {}
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def get(self, path: str, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        """`path` is beneath the repository. The response is a success."""
        async with self._turn:
            self._origin = self._origin or await self._greet()
        url = Url.parse(f"{self._origin}/v2/{self._source.repository}/{path}")
        home, used = url.origin, self._authorization
        answered: set[str] = set()
        while True:
            async with self._open(url, {**headers, **used}) as response:
                if response.status in (200, 206):
                    yield response
                    return
                challenge, asker = Challenge.of(response), response.url.origin
                if not challenge or asker in answered or len(answered) == _MAX_LOGINS:
                    raise await self._refusal(response)
            answered.add(asker)
            if asker == home == url.origin:
                async with self._turn:
                    if self._authorization is used:  # or another request has just renewed it
                        self._authorization = await self._answer(challenge, await self._login())
                    used = self._authorization
            else:
                # Some registries only redirect to another, which has no claim to the credentials.
                url, used = response.url, await self._answer(challenge, {})

    def _open(self, url: Url, headers: Mapping[str, str]) -> AbstractAsyncContextManager[Response]:
        return self._web.open(url, headers, exempt=self._source.is_mirror)

    async def _greet(self) -> str:
        """Returns the origin. Some registries ask for a login only here."""
        failures = []
        for scheme in self._source.schemes:
            url = Url.parse(f"{scheme}://{self._source.authority}/v2/")
            try:
                async with self._open(url, {}) as response:
                    challenge = Challenge.of(response)
            except Unavailable as error:
                failures.append(error)
                continue
            if failures and response.status == 400:  # what a TLS port says to plain HTTP
                break
            if challenge and response.url.origin == url.origin:
                challenge = replace(challenge, scope=None)  # any that it names here is an example
                self._authorization = await self._answer(challenge, await self._login())
            return url.origin
        if self._source.schemes == ("https",) and "SSL" in str(failures[0]):
            raise Unreachable(
                f"{failures[0]}. A registry that speaks plain HTTP must be in the server's "
                "insecure_registries"
            )
        raise failures[0]

    async def _login(self) -> dict[str, str]:
        match self._source.credentials:
            case Basic() as login:
                pass
            case Aws() as keys:
                login = await ecr.log_in(self._web, keys)
            case Gcp(key):
                login = Basic("_json_key", key)
            case None:
                return {}
        return {"authorization": basic(login.username, login.password)}

    async def _answer(self, challenge: Challenge, login: dict[str, str]) -> dict[str, str]:
        if not (realm := challenge.realm):
            return login
        query = {"service": challenge.service} if challenge.service else {}
        query["scope"] = challenge.scope or f"repository:{self._source.repository}:pull"
        target = realm.target + ("&" if "?" in realm.target else "?") + urlencode(query)
        async with self._open(replace(realm, target=target), login) as response:
            if response.status != 200:
                raise await self._refusal(response)
            raw = await response.read(_MAX_ANSWER)
        what = f"the answer of the token server {realm.authority}"
        answer = documents.mapping(documents.parse(raw, what), what)
        token = answer.get("token") or answer.get("access_token")
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise InvalidArgument(f"{what} holds no token")
        return {"authorization": f"Bearer {token}"}

    async def _refusal(self, response: Response) -> SandlotError:
        status, who = response.status, response.url.authority
        if status in (429, 503):
            return Busy(response)
        detail = f"(status {status}{await _codes(response)})"
        if status in (401, 403):
            return PermissionDenied(
                f"{who} refused the credentials, or they give no access to it {detail}"
                if self._source.credentials
                else f"{who} has no such image, or needs credentials for it {detail}"
            )
        if status == 404:
            return NotFound(f"{who} does not have it {detail}")
        kind = Unavailable if status >= 500 or status == 408 else InvalidArgument
        return kind(f"{who} failed {detail}")
