"""Pages of a list that is in order of time."""

import re
from typing import Annotated

from fastapi import Query, Response

from sandlot.server.errors import InvalidArgument

MAX_PAGE = 100
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Token = Annotated[str, Query(alias="nextToken")]

_TOKEN = re.compile(r"([0-9]{1,18})-([a-z0-9]{1,64})")


def offer_next(response: Response, last_time: int, last_id: str) -> None:
    response.headers["X-Next-Token"] = f"{last_time}-{last_id}"


def position(token: str) -> tuple[int, str] | None:
    if not token:
        return None
    if match := _TOKEN.fullmatch(token):
        return int(match[1]), match[2]
    raise InvalidArgument("nextToken is not one that this server gave out")
