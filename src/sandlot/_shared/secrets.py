"""What the SDK returns about a secret, its placeholder, and its errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from sandlot.exceptions import (
    InvalidArgumentException,
    RateLimitException,
    SandboxException,
    SecretException,
)

NAME = re.compile(r"[\w-]{1,128}", re.ASCII)


@dataclass
class SecretInfo:
    """All about a secret but its value, which no call returns."""

    secret_id: str
    name: str
    version: int
    """1 at first, and one more for each update."""
    metadata: dict[str, str]
    created_at: datetime
    updated_at: datetime
    randomized_placeholder: bool | None = None
    placeholder: str | None = None
    """None from `update`, and if `get_info` was told to leave it out."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            secret_id=data["secretID"],
            name=data["name"],
            version=data["currentVersion"],
            metadata=data["metadata"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            updated_at=datetime.fromisoformat(data["updatedAt"]),
            randomized_placeholder=data["randomizedPlaceholder"],
            placeholder=data.get("placeholder"),
        )


def placeholder_of(secret: str | SecretInfo) -> str:
    if isinstance(secret, SecretInfo):
        if secret.placeholder:
            return secret.placeholder
        if secret.randomized_placeholder is not False:
            raise InvalidArgumentException(
                f"this SecretInfo lacks the randomized placeholder of {secret.name}",
                operation="Secret.fill",
                hint="Pass the one that `Secret.get_info` returns.",
            )
        secret = secret.name
    if not (isinstance(secret, str) and NAME.fullmatch(secret)):
        raise InvalidArgumentException(
            "fill takes a SecretInfo, or a secret's name: 1 to 128 letters, digits, _ and -",
            operation="Secret.fill",
        )
    return f"${{e2b.secrets.{secret}}}"


@contextmanager
def as_secret_errors() -> Iterator[None]:
    """E2B raises SecretException for every refusal but a 401, 429 or 503."""
    try:
        yield
    except SandboxException as error:
        is_refusal = error.status_code or isinstance(error, InvalidArgumentException)
        if not is_refusal or isinstance(error, RateLimitException):
            raise
        raise SecretException(
            error.message,
            code="already_exists" if error.status_code == 409 else error.code,
            operation=error.operation,
            hint=error.hint,
            status_code=error.status_code,
        ) from None
