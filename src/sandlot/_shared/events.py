"""What the SDK takes and returns about events and webhooks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from sandlot._shared.call import Call
from sandlot._shared.sandboxes import moment

EventTypes = str | Iterable[str]
"""Types such as `sandbox.ended`, or families such as `sandbox`."""


def listed(types: EventTypes | None) -> list[str]:
    """What is not a list of names is refused later."""
    if types is None:
        return []
    return [*types] if isinstance(types, Iterable) and not isinstance(types, str) else [types]


def filters(
    call: Call, types: list[str], subject_id: str | None, all_teams: bool
) -> dict[str, object]:
    # The server takes an empty filter for none, and would answer with everything.
    if not all(isinstance(each, str) and each.strip(",") for each in types):
        raise call.invalid("each type must be a name, such as `sandbox` or `sandbox.ended`")
    if subject_id is not None and not (isinstance(subject_id, str) and subject_id):
        raise call.invalid("subject_id must be an id, such as a sandbox's")
    return {"type": ",".join(types) or None, "subjectID": subject_id, "allTeams": all_teams or None}


@dataclass
class EventInfo:
    """An entry of the audit log."""

    id: int
    """It grows with each event, and is what `Events.stream` takes as `after`."""
    type: str
    timestamp: datetime
    team: str | None
    subject_id: str
    """Of the sandbox, build, key or other thing concerned."""
    key_id: str | None
    """None if the server acted by itself."""
    request_id: str | None
    data: dict[str, Any]
    """With the server's names, as a webhook gets it. docs/monitoring.md lists them."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            id=data["id"],
            type=data["type"],
            timestamp=datetime.fromisoformat(data["timestamp"]),
            team=data["teamID"],
            subject_id=data["subjectID"],
            key_id=data["keyID"],
            request_id=data["requestID"],
            data=data["data"],
        )


@dataclass
class WebhookInfo:
    webhook_id: str
    url: str
    """Without its password and its query."""
    types: list[str]
    """Empty for all."""
    all_teams: bool
    created_at: datetime
    last_delivered_at: datetime | None
    """Since the server started."""
    failing_since: datetime | None
    last_error: str | None

    @classmethod
    def _parse(cls, data: dict[str, Any], **more: str) -> Self:
        return cls(
            webhook_id=data["webhookID"],
            url=data["url"],
            types=data["types"],
            all_teams=data["allTeams"],
            created_at=datetime.fromisoformat(data["createdAt"]),
            last_delivered_at=moment(data["lastDeliveredAt"]),
            failing_since=moment(data["failingSince"]),
            last_error=data["lastError"],
            **more,
        )


@dataclass
class CreatedWebhook(WebhookInfo):
    secret: str = field(repr=False)
    """With which to check the posts' signatures. It is never shown again."""
