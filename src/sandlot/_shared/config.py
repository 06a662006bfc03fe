"""Which server to use, and how to talk to it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

from sandlot import __version__
from sandlot._local import Endpoint, SetupError
from sandlot._shared import discovery
from sandlot._shared.http import Route, route_to
from sandlot.exceptions import (
    ConfigurationException,
    InvalidArgumentException,
    UnsupportedException,
)

if TYPE_CHECKING:
    from logging import Logger

HttpVersion = Literal["1.1", "2"]
ProxyTypes = Any
"""A URL, or httpx's URL or Proxy."""
DEFAULT_REQUEST_TIMEOUT = 60.0
MAX_SECONDS = 100 * 24 * 3600  # fits in Connect's ten digits of milliseconds
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TEAM = re.compile(r"[a-z0-9_-]{0,63}")
_FRAMING = {"host", "content-length", "transfer-encoding", "connection"}


@dataclass(frozen=True)
class RetryPolicy:
    """How a call is retried after a broken or silent connection, or a 429, 502, 503 or 504.

    A retry never creates or runs anything twice. `request_timeout` ends the retries too.
    """

    retries: int = 10
    """How many, in a row."""
    backoff: float = 0.1
    """Seconds before the first retry. It doubles each time, unless `Retry-After` is longer."""
    max_backoff: float = 5.0
    stall_timeout: float = 30.0
    """Seconds of silence after which a connection is given up and another tried. At least 1.5."""

    def __post_init__(self) -> None:
        if type(self.retries) is not int or self.retries < 0:
            raise InvalidArgumentException("retries must be a whole number, 0 or more")
        if not (0 <= self.backoff <= self.max_backoff and 1.5 <= self.stall_timeout <= MAX_SECONDS):
            raise InvalidArgumentException(
                "a RetryPolicy needs 0 <= backoff <= max_backoff, and stall_timeout >= 1.5"
            )


class ConnectionOptions(TypedDict, total=False):
    api_url: str | None
    """The server. By default `SANDLOT_URL`, else the saved login, else the local server."""
    api_key: str | None
    """By default `SANDLOT_API_KEY`, else the saved or local key of that server."""
    team: str | None
    """The team that an administrator's key acts for. By default `SANDLOT_TEAM`; "" is its own."""
    sandbox_url: str | None
    """Where commands and files go, if not to `api_url`."""
    domain: str | None
    """The suffix for `get_host`, if the server gives none. It is never dialled."""
    request_timeout: float | None
    """Seconds that a call, with its retries, may go without progress: 60, or 0 for no limit.
    For a call that saves or restores a sandbox, by default 900."""
    retries: int | RetryPolicy | None
    """A count, or a whole policy. By default 10, or 2 until the server has first answered."""
    headers: Mapping[str, str] | None
    """Sent with every request."""
    api_headers: Mapping[str, str] | None
    """Sent to the control plane only."""
    proxy: ProxyTypes
    """An http, https, socks5 or socks5h URL. By default the proxy variables, except on loopback."""
    http_version: HttpVersion | None
    """"1.1" keeps to Connect over HTTP/1.1 even where the server offers gRPC."""
    validate_api_key: bool | None
    """For programs written for E2B. Only the server judges a key."""
    debug: bool | None
    """E2B's pretend sandboxes. True is refused."""


class ApiParams(ConnectionOptions, total=False):
    """Options that `Sandlot(...)` and every call about a sandbox's life take."""

    logger: "Logger | None"
    """Gets each request at DEBUG and each retry at WARNING, without headers or content."""


def merged(base: ApiParams, overrides: ApiParams) -> ApiParams:
    if unknown := overrides.keys() - ApiParams.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    result: dict[str, Any] = dict(base)
    for name, value in cast(dict[str, Any], overrides).items():
        if value is not None:
            result[name] = {**result.get(name, {}), **value} if "headers" in name else value
    return cast(ApiParams, result)


def seconds(value: float | None, name: str) -> float | None:
    """A timeout, with None for no limit."""
    if value is None or value == 0:
        return None
    if not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise InvalidArgumentException(
            f"{name} must be a number of seconds, up to 100 days, or 0 for no limit"
        )
    return value


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (headers or {}).items():
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING:
            raise InvalidArgumentException(f"{name!r} cannot be used as a header's name")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise InvalidArgumentException(f"the value of {name} must be printable ASCII")
    return {name.lower(): value.strip() for name, value in (headers or {}).items()}


class ConnectionConfig:
    """`ApiParams`, with the defaults filled in.

    Raises:
        ConfigurationException: If no usable server is configured.
    """

    envd_port = 49983

    def __init__(self, **opts: Unpack[ApiParams]) -> None:
        if opts.get("debug"):
            raise UnsupportedException("debug=True is not supported: Sandlot's sandboxes are real")
        if opts.get("http_version") not in (None, "1.1", "2"):
            raise InvalidArgumentException("http_version must be '1.1' or '2'")
        self.proxy = opts.get("proxy")
        try:
            endpoint = discovery.locate(opts.get("api_url"), opts.get("api_key"))
            self.api_url, self.api_key = endpoint.url, endpoint.api_key
            self.sandbox_url = Endpoint(opts.get("sandbox_url") or self.api_url, self.api_key).url
            self._api_route: Route = route_to(self.api_url, self.proxy)
            self._sandbox_route: Route = route_to(self.sandbox_url, self.proxy)
        except SetupError as error:
            raise ConfigurationException(str(error), hint=error.hint) from error
        self.domain = opts.get("domain") or self._api_route.authority
        self.logger = opts.get("logger")
        self.http_version = opts.get("http_version") or "2"

        timeout, retries = opts.get("request_timeout"), opts.get("retries")
        self.request_timeout = (
            DEFAULT_REQUEST_TIMEOUT if timeout is None else seconds(timeout, "request_timeout")
        )
        self.chose_timeout = timeout is not None
        self.chose_retries = retries is not None
        if not isinstance(retries, RetryPolicy):
            retries = RetryPolicy() if retries is None else RetryPolicy(retries)
        self.retry_policy = retries

        self.sandbox_headers = {"user-agent": f"sandlot-python/{__version__}"}
        self.sandbox_headers |= checked_headers(opts.get("headers"))
        self.headers = self.sandbox_headers | checked_headers(opts.get("api_headers"))
        team = opts.get("team")
        self.team = os.environ.get("SANDLOT_TEAM", "") if team is None else team
        if not (isinstance(self.team, str) and _TEAM.fullmatch(self.team)):
            raise InvalidArgumentException(
                "team and SANDLOT_TEAM take a team's name: lower-case letters, digits, _ and -"
            )
        if self.team:
            self.headers["sandlot-team"] = self.team
        found: ApiParams = {"api_url": self.api_url, "api_key": self.api_key, "team": self.team}
        self._options = merged(found, opts)

    def get_api_params(self, **opts: Unpack[ApiParams]) -> ApiParams:
        """The options that lead another call to the same server, with `opts` on top."""
        options = merged(self._options, opts)
        if str(options["api_url"]).rstrip("/") != self.api_url and not opts.get("api_key"):
            del options["api_key"]  # it is this server's
        return options
