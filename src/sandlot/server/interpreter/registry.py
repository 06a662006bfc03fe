"""The list of a sandbox's contexts. It is in the guest, so that it is saved with the kernels."""

import errno
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from sandlot.server.agent import filesystem
from sandlot.server.agent.channel import Agent
from sandlot.server.agent.wire import AgentError
from sandlot.server.errors import WrongState
from sandlot.server.interpreter import languages
from sandlot.server.sandboxes.accounts import MAX_NAME, MAX_PATH

MAX_CONTEXTS = 100
_FILE = "/dev/.sandlot-contexts"  # in memory, where a full disk cannot stop it
_MAX_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Context:
    id: Annotated[str, Field(pattern=r"^[a-z0-9_.+#-]{1,80}$")]
    language: Annotated[str, Field(pattern=f"^{languages.NAME}$")]
    cwd: Annotated[str, Field(max_length=MAX_PATH)]
    user: Annotated[str, Field(max_length=MAX_NAME)]


_JSON = TypeAdapter[list[Context]](
    Annotated[list[Context], Field(max_length=MAX_CONTEXTS, fail_fast=True)]
)


async def load(agent: Agent) -> list[Context]:
    """A file that a guest has spoilt counts as empty."""
    content = bytearray()
    try:
        async with filesystem.read(agent, _FILE, 0, _MAX_BYTES) as download:
            async for piece in download.chunks:
                if len(content := content + piece) > _MAX_BYTES:
                    return []
        return _JSON.validate_json(content)
    except (AgentError, ValidationError):
        return []


async def save(agent: Agent, contexts: Iterable[Context]) -> None:
    async def content() -> AsyncIterator[bytes]:
        yield _JSON.dump_json(list(contexts))

    draft = f"{_FILE}.new"
    try:
        await filesystem.write(agent, draft, 0, 0, {}, content(), 0)
        await filesystem.move(agent, draft, _FILE, 0, 0, 0)
    except AgentError as error:
        hint = "; something has filled /dev" if error.errno == errno.ENOSPC else ""
        raise WrongState(f"cannot write {_FILE}: {error}{hint}") from error
