# Generated from _async/webhook.py by scripts/generate. Do not edit.
"""URLs to which the server posts events."""

import builtins
from typing import Any, Unpack

from sandlot._shared.config import ApiParams
from sandlot._shared.events import CreatedWebhook, EventInfo, EventTypes, WebhookInfo, listed
from sandlot._shared.teams import named
from sandlot._shared.webhook_posts import Headers, verified
from sandlot._sync.bound import Bound, removed
from sandlot._sync.connection import control

_PATH = "/sandlot/v1/webhooks"


def _created(reply: Any) -> CreatedWebhook:
    return CreatedWebhook._parse(reply, secret=reply["secret"])


class Webhook(Bound):
    """The team's webhooks. Each call but `verify` takes `ApiParams`."""

    @classmethod
    def create(
        cls,
        url: str,
        *,
        types: EventTypes | None = None,
        all_teams: bool = False,
        **opts: Unpack[ApiParams],
    ) -> CreatedWebhook:
        """Has each later event posted to `url`: signed, in order and at least once.

        Only this result has the `secret`. A retry takes effect once.

        Args:
            types: Such as `sandbox.ended`, or families such as `sandbox`. By default all.
            all_teams: Needs an administrator's key.

        Raises:
            InvalidArgumentException: For an unknown type, a malformed URL, or a 21st webhook.
            SandboxException: With the code `permission_denied`, for a private address.
        """
        call = cls._call("Webhook.create", opts)
        body = {"url": url, "types": listed(types), "allTeams": all_teams}
        return control(call, "POST", _PATH, _created, body)

    @classmethod
    def list(cls, **opts: Unpack[ApiParams]) -> builtins.list[WebhookInfo]:
        """Oldest first, with since when each is failing, and why."""
        call = cls._call("Webhook.list", opts)
        return control(call, "GET", _PATH, lambda reply: [*map(WebhookInfo._parse, reply)])

    @classmethod
    def destroy(cls, webhook_id: str, **opts: Unpack[ApiParams]) -> bool:
        """Deletes it, and sends nothing that was waiting. False if there was none."""
        call = cls._call("Webhook.destroy", opts)
        return removed(call, f"{_PATH}/" + named(call, webhook_id, "a webhook's id"))

    @staticmethod
    def verify(secret: str, headers: Headers, body: bytes | str) -> EventInfo:
        """Checks a post that has been received, and gives its event. It needs no server or key.

        Args:
            body: As it came, before any parsing.

        Raises:
            AuthenticationException: With the code `bad_signature`, unless it was signed with this
                secret within 5 minutes of now.
        """
        return verified(secret, headers, body)
