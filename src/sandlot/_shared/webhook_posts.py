"""Checking that a post came from the server, as Standard Webhooks says."""

import base64
import hmac
import json
import re
import time
from collections.abc import Iterable
from typing import Protocol

from sandlot._shared.events import EventInfo
from sandlot.exceptions import AuthenticationException, InvalidArgumentException

_OPERATION = "Webhook.verify"
_TOLERANCE = 300
_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{43}=)")


class Headers(Protocol):
    """A dict, or any web framework's headers."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def _invalid(message: str) -> InvalidArgumentException:
    return InvalidArgumentException(message, operation=_OPERATION)


def _refusal(message: str, hint: str) -> AuthenticationException:
    return AuthenticationException(message, operation=_OPERATION, code="bad_signature", hint=hint)


def verified(secret: str, headers: Headers, body: bytes | str) -> EventInfo:
    # An empty one, as from a variable that is not set, would let anybody sign.
    if not (found := isinstance(secret, str) and _SECRET.fullmatch(secret.strip())):
        raise _invalid("secret must be the whole of a webhook's, which begins with whsec_")
    if not isinstance(body, bytes | bytearray | str):
        raise _invalid("body must be the post's bytes or text, before any parsing")
    if not hasattr(headers, "items"):
        raise _invalid("headers must be the post's, such as a dict of them")
    given = {str(name).lower(): str(value) for name, value in headers.items()}
    sent = given.get("webhook-timestamp", "")
    content = body.encode(errors="replace") if isinstance(body, str) else body
    signed = f"{given.get('webhook-id', '')}.{sent}.".encode(errors="replace") + content
    wanted = b"v1," + base64.b64encode(hmac.digest(base64.b64decode(found[1]), signed, "sha256"))
    proofs = given.get("webhook-signature", "").encode(errors="replace").split()
    if not any(hmac.compare_digest(each, wanted) for each in proofs):
        hint = "If the server did send it, pass that webhook's secret, and the body as it came."
        raise _refusal("the post is not signed with this secret", hint)
    if abs(time.time() - int(sent)) > _TOLERANCE:
        hint = "It may be a replay. If every post is refused, check both machines' clocks."
        raise _refusal(f"the post was not signed within {_TOLERANCE} s of now", hint)
    return EventInfo._parse(json.loads(content))
