"""Pages of a list that is in order of time."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

from fastapi import Query, Response

from sandlot.server.errors import InvalidArgument

T = TypeVar("T")
MAX_PAGE = 100
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Token = Annotated[str, Query(alias="nextToken")]

_TOKEN = re.compile(r"([0-9]{1,18})-([a-z0-9-]{1,64})")


def offer_next(response: Response, last_time: int, last_id: str) -> None:
    response.headers["X-Next-Token"] = f"{last_time}-{last_id}"


def page(
    response: Response,
    items: Iterable[T],
    place: Callable[[T], tuple[int, str]],
    limit: int,
    token: str,
) -> list[T]:
    """Newest first."""
    after = position(token)
    rest = sorted((x for x in items if not after or place(x) < after), key=place, reverse=True)
    if len(rest) > limit:
        offer_next(response, *place(rest[limit - 1]))
    return rest[:limit]


def position(token: str) -> tuple[int, str] | None:
    if not token:
        return None
    if match := _TOKEN.fullmatch(token):
        return int(match[1]), match[2]
    raise InvalidArgument("nextToken is not one that this server gave out")
