"""Limits on the text that callers hand to a sandbox."""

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
