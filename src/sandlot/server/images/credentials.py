"""The ways to log in to a registry."""

import re
from dataclasses import dataclass, field

from sandlot.server.errors import InvalidArgument

MAX_CHARACTERS = 16 << 10


def _check(what: str, value: str) -> None:
    if len(value) > MAX_CHARACTERS or value.encode(errors="replace").decode() != value:
        raise InvalidArgument(f"{what} must be text of at most {MAX_CHARACTERS} characters")


@dataclass(frozen=True, slots=True)
class Basic:
    username: str
    password: str = field(repr=False)

    def __post_init__(self) -> None:
        _check("a registry's username", self.username)
        _check("a registry's password", self.password)
        if ":" in self.username:
            raise InvalidArgument("a registry's username cannot hold a colon")


@dataclass(frozen=True, slots=True)
class Aws:
    """Keys that may call ECR's GetAuthorizationToken."""

    access_key_id: str
    secret_access_key: str = field(repr=False)
    region: str
    endpoint: str | None = None  # in place of the region's

    def __post_init__(self) -> None:
        _check("an AWS secret access key", self.secret_access_key)
        if not re.fullmatch(r"\w{1,128}", self.access_key_id, re.ASCII):
            raise InvalidArgument("an AWS access key id is 1 to 128 letters and digits")
        if not re.fullmatch(r"[a-z]{2,8}(-[a-z0-9]{1,16}){1,4}", self.region):
            raise InvalidArgument("an AWS region is a name like us-east-1")


@dataclass(frozen=True, slots=True)
class Gcp:
    service_account_json: str = field(repr=False)

    def __post_init__(self) -> None:
        _check("a service account's key", self.service_account_json)


Credentials = Basic | Aws | Gcp
