"""Runs git for one call of `sandbox.git`, with no shell and no prompt."""

import re
from collections.abc import Mapping
from functools import partial
from urllib.parse import urlsplit

from sandlot._async import processes
from sandlot._async.link import AsyncLink
from sandlot._async.output import AsyncOutput
from sandlot._shared import process_messages as wire
from sandlot._shared.collector import Collector
from sandlot._shared.encoding import encoded
from sandlot._shared.results import CommandResult
from sandlot.exceptions import CommandExitException, GitAuthException, GitUpstreamException

_USERNAME, _PASSWORD = "SANDLOT_GIT_USERNAME", "SANDLOT_GIT_PASSWORD"
_HELPER = f"""!printf 'username=%s\\npassword=%s\\n' "${_USERNAME}" "${_PASSWORD}" #"""
_NOT_LET_IN = re.compile(
    r"Authentication failed|could not read (Username|Password)|returned error: 40[13]"
    r"|Permission denied \(|[Aa]ccess denied"
)
_NO_UPSTREAM = re.compile(
    "has no upstream branch|no tracking information|not currently on a branch"
    "|did not specify\na branch"
)


class AsyncGitRunner:
    def __init__(
        self,
        link: AsyncLink,
        name: str,
        path: str | None,
        envs: Mapping[str, str] | None,
        user: str | None,
        cwd: str | None,
        timeout: float | None,
        request_timeout: float | None,
    ) -> None:
        self._link = link
        self._new_call = partial(link.call, f"git.{name}", request_timeout)
        self.invalid = self._new_call().invalid
        self._options = ["-C", path] if path else []
        self._envs = {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en", **(envs or {})}
        self._user, self._cwd, self._timeout = user, cwd, timeout

    def names(self, *values: str | None) -> list[str]:
        """Those that are given. git would take one that begins with a dash for an option."""
        for value in values:
            if value is not None and (not value or value.startswith("-")):
                raise self.invalid(
                    f"{value!r} cannot be the name of a branch, commit, remote or key"
                )
        return [value for value in values if value is not None]

    def check_credentials(self, url: str, username: str | None, password: str | None) -> None:
        if not (username and password):
            raise self.invalid("both a username and a password or token are required")
        if not url.startswith(("http://", "https://")):
            raise self.invalid("a username and password work only with an http or https URL")
        if not (url + username + password).isprintable():
            raise self.invalid("credentials cannot hold a line break or a control character")

    def authenticate(self, url: str, username: str | None, password: str | None) -> None:
        """Only that URL's host is given them, and they reach neither the disk nor an argument."""
        self.check_credentials(url, username, password)
        parts = urlsplit(url)
        key = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}.helper"
        self._options += ["-c", "credential.helper=", "-c", f"{key}={_HELPER}"]
        self._envs |= {_USERNAME: username or "", _PASSWORD: password or ""}

    async def authenticate_to(
        self, remote: str | None, username: str | None, password: str | None, *which: str
    ) -> str | None:
        """Returns the remote that the credentials, if there are any, are for."""
        if not password:
            return remote
        if remote is None:
            remotes = (await self("remote")).stdout.split()
            if len(remotes) != 1:
                raise self.invalid("with credentials and several remotes, `remote` is required")
            remote = remotes[0]
        url = await self.lookup(2, "remote", "get-url", *which, *self.names(remote))
        self.authenticate(url or remote, username, password)
        return remote

    async def __call__(self, *args: str, stdin: str | None = None) -> CommandResult:
        call, collector = self._new_call(), Collector(True, True)
        argv = ["git", *self._options, *args]
        request = encoded(call, wire.start, argv, self._envs, self._cwd, stdin is not None)
        output = await AsyncOutput.start(self._link, call, request, self._user, self._timeout)
        if stdin is not None:
            await processes.feed(self._link, call.operation, output.pid, "stdin", stdin, None)
        while collector.end is None:
            collector.take(await output.next())
        return collector.result(call)

    async def lookup(self, status_if_unset: int, *args: str) -> str | None:
        try:
            return (await self(*args)).stdout.removesuffix("\n") or None
        except CommandExitException as error:
            if error.exit_code != status_if_unset:
                raise
            return None

    async def contact(self, *args: str) -> CommandResult:
        """For a command that talks to a remote."""
        try:
            return await self(*args)
        except CommandExitException as error:
            call = self._new_call()
            if _NOT_LET_IN.search(error.stderr):
                raise call.error(
                    GitAuthException, f"git {args[0]} requires credentials that the remote accepts"
                ) from error
            if _NO_UPSTREAM.search(error.stderr):
                raise call.error(
                    GitUpstreamException, f"git {args[0]} failed: no upstream branch is configured"
                ) from error
            raise
