# Generated from _async/teams.py by scripts/generate. Do not edit.
"""Teams, and the keys that open them."""

import builtins
from typing import Unpack

from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.config import ApiParams
from sandlot._shared.isolation import Isolation, checked_isolation
from sandlot._shared.teams import (
    ApiKeyInfo,
    CreatedApiKey,
    Identity,
    TeamInfo,
    TeamLimits,
    limit_fields,
    named,
)
from sandlot._sync.bound import Bound, removed
from sandlot._sync.connection import control, no_result
from sandlot.exceptions import SandboxException, TeamNotFoundException

_TEAMS, _KEYS, _IDENTITY = "/sandlot/v1/teams", "/sandlot/v1/keys", "/sandlot/v1/identity"


def _path(call: Call, name: str) -> str:
    return f"{_TEAMS}/" + named(call, name, "a team's name")


class Team(Bound):
    """The server's teams, which see nothing of one another's.

    Each call takes `ApiParams`. One that changes something needs an administrator's key, and
    otherwise raises `SandboxException` with the code `permission_denied`.
    """

    @classmethod
    def create(
        cls,
        name: str,
        *,
        limits: TeamLimits | None = None,
        transcripts: bool = False,
        isolation: Isolation | None = None,
        **opts: Unpack[ApiParams],
    ) -> TeamInfo:
        """Makes a team, which has no key yet.

        Args:
            name: 1 to 63 lower-case letters, digits, `_` and `-`.
            limits: By default none.
            transcripts: Has each of its sandboxes keep a transcript.
            isolation: With "microvm", none of its sandboxes or build steps starts in a container.

        Raises:
            SandboxException: With the code `already_exists`.
        """
        call = cls._call("Team.create", opts)
        body = {
            "name": name,
            "limits": limit_fields(call, limits),
            "transcripts": transcripts,
            "isolation": checked_isolation(isolation, call.operation),
        }
        try:
            return control(call, "POST", _TEAMS, TeamInfo._parse, body)
        except SandboxException as error:
            if error.code == "failed_precondition":
                error.code, error.hint = "already_exists", "Choose another name."
            raise

    @classmethod
    def list(cls, **opts: Unpack[ApiParams]) -> builtins.list[TeamInfo]:
        """In name order. Any key but an administrator's sees its own team alone."""
        call = cls._call("Team.list", opts)
        return control(call, "GET", _TEAMS, lambda reply: [*map(TeamInfo._parse, reply)])

    @classmethod
    def get_info(cls, name: str, **opts: Unpack[ApiParams]) -> TeamInfo:
        """Its limits, and what it uses of them.

        Raises:
            TeamNotFoundException: If there is none that this key may see.
        """
        call = cls._call("Team.get_info", opts)
        return control(call, "GET", _path(call, name), TeamInfo._parse)

    @classmethod
    def update(
        cls,
        name: str,
        *,
        limits: TeamLimits | None = None,
        transcripts: bool | None = None,
        isolation: Isolation | None = None,
        **opts: Unpack[ApiParams],
    ) -> TeamInfo:
        """Changes what is given. A limit of None is lifted, and a lower one ends nothing.

        `isolation="container"` lifts a requirement of microVMs.

        Raises:
            TeamNotFoundException: If there is no such team.
        """
        call = cls._call("Team.update", opts)
        body = {
            "limits": limit_fields(call, limits),
            "transcripts": transcripts,
            "isolation": checked_isolation(isolation, call.operation),
        }
        return control(call, "PATCH", _path(call, name), TeamInfo._parse, body)

    @classmethod
    def destroy(cls, name: str, **opts: Unpack[ApiParams]) -> bool:
        """Deletes it, with its keys, history and build cache. False if there was none.

        Raises:
            SandboxException: With the code `failed_precondition`, while it owns anything.
        """
        call = cls._call("Team.destroy", opts)
        try:
            control(call, "DELETE", _path(call, name), no_result)
        except TeamNotFoundException:
            if call.config.team not in ("", name):  # raises if it is that team that is missing
                control(call, "GET", _IDENTITY, no_result)
            return call.may_have_acted
        return True


class ApiKey(Bound):
    """The keys of a team: the caller's own, or the one that the option `team` names.

    Each call takes `ApiParams`. `create` and `revoke` need an administrator's key, and otherwise
    raise `SandboxException` with the code `permission_denied`.
    """

    @classmethod
    def create(
        cls, name: str = "", *, admin: bool = False, **opts: Unpack[ApiParams]
    ) -> CreatedApiKey:
        """Makes a key, as in `create("ci", team="research")`. Only this result has the key itself.

        Args:
            name: Says what it is for, in up to 128 characters.
            admin: Lets it manage teams and keys, and act for any team.
        """
        call = cls._call("ApiKey.create", opts)
        body = {"name": name, "admin": admin}
        return control(
            call, "POST", _KEYS, lambda reply: CreatedApiKey._parse(reply, key=reply["key"]), body
        )

    @classmethod
    def list(
        cls, *, all_teams: bool = False, **opts: Unpack[ApiParams]
    ) -> builtins.list[ApiKeyInfo]:
        """Oldest first. `all_teams` needs an administrator's key."""
        call = cls._call("ApiKey.list", opts)
        target = _KEYS + http.query(allTeams=all_teams or None)
        return control(call, "GET", target, lambda reply: [*map(ApiKeyInfo._parse, reply)])

    @classmethod
    def revoke(cls, key_id: str, **opts: Unpack[ApiParams]) -> bool:
        """Has the key refused from its next request, whatever its team. False if there was none."""
        call = cls._call("ApiKey.revoke", opts)
        # A key must go into no URL, and False would say that it is of no more use.
        if key_id != "local" and not str(key_id).startswith("key_"):
            hint = "`sandlot key list --all-teams` shows the ids, and how each key ends."
            raise call.invalid("revoke takes a key's id, which begins with key_", hint=hint)
        return removed(call, f"{_KEYS}/" + named(call, key_id, "a key's id"))

    @classmethod
    def get_identity(cls, **opts: Unpack[ApiParams]) -> Identity:
        """The key that is in use, and the team that it acts for, with its limits and usage."""
        call = cls._call("ApiKey.get_identity", opts)
        return control(call, "GET", _IDENTITY, Identity._parse)
