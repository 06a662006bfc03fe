"""URLs that open one file of a sandbox to whoever holds them."""

import base64
import time
from typing import Literal, TypedDict

from sandlot._shared.http import query
from sandlot.exceptions import InvalidArgumentException

Operation = Literal["read", "write"]


class Signature(TypedDict):
    signature: str
    expiration: int | None


def get_signature(
    path: str,
    operation: Operation,
    user: str | None,
    envd_access_token: str | None,
    expiration_in_seconds: int | None = None,
) -> Signature:
    """Signs one operation on one path. By default the signature lasts as long as the sandbox."""
    import hashlib  # slow to import

    if not envd_access_token:
        raise InvalidArgumentException("a signature needs the sandbox's access token")
    fields, expiration = [path, operation, user or "", envd_access_token], None
    if expiration_in_seconds is not None:
        expiration = int(time.time() + expiration_in_seconds)
        fields.append(str(expiration))
    digest = base64.b64encode(hashlib.sha256(":".join(fields).encode()).digest())
    return {"signature": "v1_" + digest.decode().rstrip("="), "expiration": expiration}


def signed_target(
    path: str, operation: Operation, user: str | None, token: str, seconds: int | None
) -> str:
    signed = get_signature(path, operation, user, token, seconds)
    return "/files" + query(
        path=path or None,
        username=user or None,
        signature=signed["signature"],
        signature_expiration=signed["expiration"],
    )
