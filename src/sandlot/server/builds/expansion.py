"""Variables in a step's words. What could take long, or much memory, is left to a worker."""

import asyncio
from collections.abc import Mapping

from sandlot.server.builds.dockerfile import words
from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import workers

_SECONDS = 10


async def expand(word: str, env: Mapping[str, str], escape: str, raw: bool = False) -> str:
    if words.is_cheap(word, env):
        await asyncio.sleep(0)
        return words.expand(word, env, escape, raw)
    try:
        async with asyncio.timeout(_SECONDS):
            expanded: str = await workers.run(
                workers.BUILDS, "expand", word=word, env=dict(env), escape=escape, raw=raw
            )
    except TimeoutError:
        raise InvalidArgument(f"expanding {word[:100]!r} took over {_SECONDS} s") from None
    return expanded
