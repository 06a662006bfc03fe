"""What a Dockerfile's stage has, beyond a template's files and variables."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from sandlot.server.builds import expansion
from sandlot.server.builds.stage import Stage
from sandlot.server.errors import InvalidArgument
from sandlot.server.sandboxes.commands import SH
from sandlot.server.sandboxes.console import DEFAULT_PATH


@dataclass(slots=True)
class State:
    """`stage.user` is empty until the image or the file names one."""

    stage: Stage
    escape: str
    scope: dict[str, str] = field(default_factory=dict)  # variables and arguments together
    shell: tuple[str, ...] = (SH, "-c")
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    healthcheck: tuple[str, ...] = ()
    has_own_cmd: bool = False  # in this stage
    has_own_command: bool = False  # CMD or ENTRYPOINT, anywhere in the file's line of stages

    @classmethod
    def of(cls, stage: Stage, config: Mapping[str, Any], escape: str) -> Self:
        state = cls(stage, escape, {"PATH": DEFAULT_PATH, **stage.env})
        state.shell = tuple(config.get("Shell") or state.shell)
        state.entrypoint = tuple(config.get("Entrypoint", ()))
        state.cmd = tuple(config.get("Cmd", ()))
        return state

    @property
    def user(self) -> str:
        return self.stage.user or "0"

    @property
    def workdir(self) -> str:
        return self.stage.workdir or "/"

    async def expand(self, word: str, raw: bool = False) -> str:
        return await expansion.expand(word, self.scope, self.escape, raw)

    async def path(self, word: str) -> str:
        """Absolute. It keeps a closing slash, and gains one for a closing dot."""
        if not (path := await self.expand(word)):
            raise InvalidArgument(f"{word[:100]} is an empty path")
        folder = "/" if posixpath.basename(path) in ("", ".", "..") else ""
        return "/" + (posixpath.normpath(posixpath.join(self.workdir, path)) + folder).lstrip("/")
