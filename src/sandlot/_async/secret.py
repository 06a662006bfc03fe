"""Values that a sandbox can send without ever holding."""

from collections.abc import Mapping
from typing import ClassVar, Unpack

from sandlot._async.connection import configure, control
from sandlot._async.paginator import AsyncSecretPaginator
from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams, merged
from sandlot._shared.secrets import NAME, SecretInfo, as_secret_errors, placeholder_of
from sandlot.exceptions import SecretNotFoundException


def _path(call: Call, secret: str) -> str:
    if not isinstance(secret, str):
        raise call.invalid(f"a secret is given by its name or id, not a {type(secret).__name__}")
    # Such as "" or "..", which would be another route. It is not quoted, since it may be a value.
    if not NAME.fullmatch(secret):
        raise call.error(SecretNotFoundException, "no secret can have that name or id")
    return f"/secrets/{secret}"


def _content(value: str, metadata: Mapping[str, str] | None) -> dict[str, object]:
    return {"value": value, "metadata": {**metadata} if isinstance(metadata, Mapping) else metadata}


class AsyncSecret:
    """The team's secrets. The server puts one in the place of its placeholder, in the headers of a
    sandbox's HTTPS requests to hosts that have a rule.

    `secret` is a name, in any case, or an id. Each call but `fill` takes `ApiParams`, and can raise
    `AuthenticationException` and `SandboxUnreachableException`.
    """

    _bound: ClassVar[ApiParams] = {}

    @classmethod
    async def _call(cls, name: str, opts: ApiParams) -> Call:
        operation = f"Secret.{name}"
        config = await configure(merged(cls._bound, opts), operation, None)
        return Call(config, operation, missing=SecretNotFoundException)

    @classmethod
    async def create(
        cls,
        name: str,
        value: str,
        metadata: Mapping[str, str] | None = None,
        *,
        randomized_placeholder: bool = False,
        **opts: Unpack[ApiParams],
    ) -> SecretInfo:
        """Stores a value, which cannot be read back. A retry takes effect once.

        Args:
            name: 1 to 128 letters, digits, `_` and `-`, not beginning `sec_`. Kept in lower case.
            value: From 1 byte to 64 KiB.
            metadata: Up to 32 labels, which are not secret.
            randomized_placeholder: Gives it a placeholder that cannot be guessed, and none by name.

        Raises:
            SecretException: With the code `already_exists` or `invalid_argument`.
        """
        call = await cls._call("create", opts)
        body = {"name": name, "randomizedPlaceholder": randomized_placeholder}
        with as_secret_errors():
            return await control(
                call, "POST", "/secrets", SecretInfo._parse, {**body, **_content(value, metadata)}
            )

    @classmethod
    async def update(
        cls,
        secret: str,
        value: str,
        metadata: Mapping[str, str] | None = None,
        **opts: Unpack[ApiParams],
    ) -> SecretInfo:
        """Replaces the value, from the next request of any sandbox, and the metadata if given.

        The placeholder stays the same, and is not in the result. A retry takes effect once.

        Raises:
            SecretNotFoundException: If there is no such secret.
            SecretException: If the value or metadata is beyond `create`'s limits.
        """
        call = await cls._call("update", opts)
        with as_secret_errors():
            return await control(
                call, "POST", _path(call, secret), SecretInfo._parse, _content(value, metadata)
            )

    @classmethod
    async def get_info(
        cls, secret: str, *, include_placeholder: bool | None = None, **opts: Unpack[ApiParams]
    ) -> SecretInfo:
        """Its version, metadata, times and, by default, placeholder.

        Raises:
            SecretNotFoundException: If there is no such secret.
        """
        call = await cls._call("get_info", opts)
        query = http.query(includePlaceholder=include_placeholder)
        with as_secret_errors():
            return await control(call, "GET", _path(call, secret) + query, SecretInfo._parse)

    @classmethod
    def list(
        cls, limit: int | None = None, next_token: str | None = None, **opts: Unpack[ApiParams]
    ) -> AsyncSecretPaginator:
        """Lists secrets by name, in pages of `limit`: 100 at most."""
        return AsyncSecretPaginator(limit, next_token, **merged(cls._bound, opts))

    @classmethod
    async def exists(cls, secret: str, **opts: Unpack[ApiParams]) -> bool:
        """Whether there is such a secret."""
        try:
            await cls.get_info(secret, **opts)
        except SecretNotFoundException:
            return False
        return True

    @classmethod
    async def destroy(cls, secret: str, **opts: Unpack[ApiParams]) -> bool:
        """Deletes it, so that requests that use it are refused. False if there was none."""
        call = await cls._call("destroy", opts)
        try:
            with as_secret_errors():
                await control(call, "DELETE", _path(call, secret), lambda reply: None)
        except SecretNotFoundException:
            return call.may_have_acted
        return True

    @staticmethod
    def fill(secret: str | SecretInfo) -> str:
        """The placeholder, for a rule's header or a sandbox's variable. The server is not asked.

        A secret with a randomized placeholder must be given as its `SecretInfo`.

        Raises:
            InvalidArgumentException: For what cannot be a name, or a `SecretInfo` that lacks its
                randomized placeholder.
        """
        return placeholder_of(secret)
