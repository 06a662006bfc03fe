"""Limits on the text that callers hand to a sandbox."""

import hashlib
import re
from collections.abc import Mapping

from sandlot.server.errors import InvalidArgument

MAX_STRING = 128 * 1024 - 1  # the kernel's MAX_ARG_STRLEN, for one argument or NAME=value
MAX_VARIABLES = 4096
MAX_METADATA_PAIRS = 256
MAX_METADATA_BYTES = 64 * 1024


def check_text(text: str, what: str, max_bytes: int) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidArgument(f"{what} is not valid Unicode") from None
    if "\0" in text:
        raise InvalidArgument(f"{what} cannot contain a NUL character")
    if size > max_bytes:
        raise InvalidArgument(f"{what} is {size} bytes long, and the limit is {max_bytes}")


def check_variables(variables: Mapping[str, str]) -> None:
    if len(variables) > MAX_VARIABLES:
        raise InvalidArgument(f"there can be at most {MAX_VARIABLES} variables")
    for name, value in variables.items():
        if not name or "=" in name:
            raise InvalidArgument(f"{name[:100]!r} is not a valid name for a variable")
        check_text(f"{name}={value}", f"the variable {name[:100]!r}", MAX_STRING)


def check_metadata(metadata: Mapping[str, str]) -> None:
    if len(metadata) > MAX_METADATA_PAIRS:
        raise InvalidArgument(f"metadata can have at most {MAX_METADATA_PAIRS} pairs")
    check_text(
        "".join(key + value for key, value in metadata.items()), "metadata", MAX_METADATA_BYTES
    )


def call_key(idempotency_key: bytes | None, part: int = 0) -> int:
    """The number by which the agent knows a call, or one `part` of it, when it comes again."""
    if idempotency_key is None:
        return 0
    if not re.fullmatch(rb"[!-~]{1,255}", idempotency_key):
        raise InvalidArgument("Idempotency-Key must be 1 to 255 printable ASCII characters")
    digest = hashlib.blake2b(b"%d %s" % (part, idempotency_key), digest_size=8).digest()
    return int.from_bytes(digest) or 1
