"""How templates and snapshots are named: [team/]name[:tag]."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sandlot.server.errors import InvalidArgument

DEFAULT_TAG = "default"
BASE = "base"
E2B_BASE = "e2bdev/base"
INTERPRETER = "code-interpreter-v1"
RULE = "each part at most 128 letters, digits, _ and -; a tag may also have dots"

_TAG = r"[a-z0-9_.-]{1,128}"
_NAME = re.compile(rf"(?:([a-z0-9_-]{{1,128}})/)?([a-z0-9_-]{{1,128}})(?::({_TAG}))?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Name(NamedTuple):
    team_id: str | None
    name: str
    tag: str | None


def parse(text: str) -> Name | None:
    match = _NAME.fullmatch(text.lower()) if text.isascii() else None
    return Name(match[1], match[2], match[3]) if match else None


def checked_tags(tags: Iterable[str]) -> tuple[str, ...]:
    lowered = tuple(dict.fromkeys(tag.lower() for tag in tags))
    for tag in lowered:
        if not re.fullmatch(_TAG, tag) or _UUID.fullmatch(tag):
            raise InvalidArgument(
                f"{tag[:200]!r} cannot be a tag: a tag has at most 128 letters, digits, dots, _ "
                "and -, and does not look like a build's id"
            )
    return lowered
