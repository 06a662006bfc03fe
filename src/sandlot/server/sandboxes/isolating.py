"""Which runtime a sandbox or a build's step gets. Whoever asks for a microVM prevails."""

import logging

from sandlot._local import SetupError
from sandlot.server.errors import InvalidArgument, PermissionDenied, SandlotError, Unsupported
from sandlot.server.isolation import Isolation
from sandlot.server.model import Shape
from sandlot.server.runtime import Runtime
from sandlot.server.teams.directory import Teams

log = logging.getLogger(__name__)


class Isolating:
    def __init__(self, least: Isolation, teams: Teams, runtime: Runtime) -> None:
        self._least = least
        self._teams = teams
        self._runtime = runtime

    def _who_requires_vms(self, team_id: str | None) -> str | None:
        if self._least is Isolation.MICROVM:
            return "this server"
        if team_id and self._teams.get(team_id).isolation is Isolation.MICROVM:
            return f"team {team_id}"
        return None

    async def prepare(self) -> None:
        """A client that did not ask for a VM does not wait for a kernel. Must not be cancelled."""
        if any(self._who_requires_vms(team.id) for team in self._teams.all()):
            try:
                await self._runtime.prepare(Isolation.MICROVM)
            except SandlotError as error:
                log.warning("microVMs are required, but %s", error)

    def usual(self, team_id: str | None, shape: Shape) -> Isolation:
        """For a caller who does not say. A team of None is the server, building its own."""
        required = self._who_requires_vms(team_id) and Isolation.MICROVM
        return required or shape.isolation or Isolation.CONTAINER

    def choose(self, team_id: str, shape: Shape, asked: Isolation | None) -> Isolation:
        if asked is Isolation.CONTAINER:
            if who := self._who_requires_vms(team_id):
                raise PermissionDenied(f"{who} requires microvm isolation")
            if shape.isolation is Isolation.MICROVM:
                raise InvalidArgument("its template requires microvm isolation")
        self.require_supported(chosen := asked or self.usual(team_id, shape))
        return chosen

    def require_supported(self, isolation: Isolation) -> None:
        try:
            self._runtime.require(isolation)
        except SetupError as error:
            raise Unsupported(
                f"this host cannot give {isolation} isolation: {error}. {error.hint}".strip()
            ) from None

    def keep(self, team_id: str, what: str, has: Isolation, asked: Isolation | None = None) -> None:
        """For a saved disk, which only the runtime that wrote it may read."""
        if asked not in (None, has):
            raise InvalidArgument(f"{what} has {has} isolation, and starts only with that")
        if has is Isolation.CONTAINER and (who := self._who_requires_vms(team_id)):
            raise PermissionDenied(
                f"{what} has container isolation, and cannot run while {who} requires microvm"
            )
