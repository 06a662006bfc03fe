"""The server's refusals, in REST's and RPC's shapes, as the SDK's errors."""

import json
import time
from collections.abc import Mapping

from sandlot import exceptions as errors
from sandlot._shared.call import Busy, Call, Interrupted, Throttled

PAUSED = "sandbox_paused"

# An RPC's error has no room for an `error_code`, so these are told by their words.
_GONE = "was not found"
_IS_PAUSED = "is paused"
_INTERRUPTED = "was interrupted"
_STATUSES: dict[int, str] = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    408: "deadline_exceeded",
    409: "failed_precondition",
    410: "gone",
    412: "aborted",
    413: "invalid_argument",
    429: "resource_exhausted",
    507: "no_space",
}
_KINDS: dict[str, type[errors.SandlotException]] = {
    "invalid_argument": errors.InvalidArgumentException,
    "unauthenticated": errors.AuthenticationException,
    "deadline_exceeded": errors.TimeoutException,
    "resource_exhausted": errors.RateLimitException,
    "no_space": errors.NotEnoughSpaceException,
    "unimplemented": errors.UnsupportedException,
    "unsupported": errors.UnsupportedException,
}
_HINTS = {
    "aborted": "Try again once nothing is writing to it.",
    "already_exists": "Choose another name, or remove what is there.",
    "failed_precondition": "Put right what is described above, then call again.",
    "idempotency_request_mismatch": "Use a new `idempotency_key` for each different request.",
    "out_of_range": "Read sooner or faster, or have the sandbox write to a file.",
    "permission_denied": "Not even root may do this there.",
    "restore_failed": 'To start it from its files alone, call `connect(on_resume="reboot")`.',
    PAUSED: "Resume it with `connect()`.",
}
_TEAM_HINTS = {
    "rate_limited": "Make fewer calls at once, or pass a larger `request_timeout` to wait longer.",
    "team_limit": "End or delete what the team no longer needs (`sandlot team info` shows its "
    "usage), or have an administrator raise the limit with `sandlot team update`.",
}
_DENIAL_HINTS = {
    "address_not_allowed": "Use a public address, or have the server's operator add this one to "
    "`caller_allow`.",
    "admin_required": "Use an administrator's key, such as the one that `sandlot env` prints on "
    "the server.",
}
_PAUSED_KINDS: dict[int | None, type[errors.SandlotException]] = {
    404: errors.SandboxNotFoundException,
    409: errors.SandboxException,
}


def from_code(
    call: Call, code: str, message: str, status: int | None = None
) -> errors.SandlotException | Busy:
    """`code` is one of Connect's, or an `error_code`."""
    if code == PAUSED or (code == "unavailable" and _GONE in message and _IS_PAUSED in message):
        paused = _PAUSED_KINDS.get(status, errors.SandboxNotRunningException)
        return call.error(paused, message, code=PAUSED, hint=_HINTS[PAUSED], status_code=status)
    if code == "unavailable" and _GONE in message:
        return call.error(errors.SandboxNotRunningException, message, status_code=status)
    if code in ("unavailable", "canceled"):
        error = call.error(errors.SandboxUnreachableException, message, status_code=status)
        return Interrupted(error) if _INTERRUPTED in message else Busy(error)
    if hint := _TEAM_HINTS.get(code):
        limit = errors.RateLimitException
        return call.error(limit, message, code=code, hint=hint, status_code=status)
    # Any call can be for a team that is not there, which must not pass for a missing sandbox.
    if code == "team_not_found":
        return call.error(errors.TeamNotFoundException, message, status_code=status)
    if hint := _DENIAL_HINTS.get(code):
        denial = call.refusal or errors.SandboxException
        return call.error(denial, message, code="permission_denied", hint=hint, status_code=status)
    if call.refusal and code not in ("not_found", "unauthenticated", "resource_exhausted"):
        if status == 409 and "already exists" in message:
            code = "already_exists"
        hint = _KINDS[code].hint if code in _KINDS else _HINTS.get(code)
        return call.error(call.refusal, message, code=code, hint=hint, status_code=status)
    if kind := call.missing if code == "not_found" else _KINDS.get(code):
        return call.error(kind, message, status_code=status)
    hint = _HINTS.get(code)
    return call.error(errors.SandboxException, message, code=code, hint=hint, status_code=status)


def from_response(
    call: Call, status: int, headers: Mapping[str, str], body: bytes
) -> errors.SandlotException | Busy:
    try:
        said = json.loads(body)
        code, message = said.get("error_code") or said["code"], str(said["message"])
    except (ValueError, KeyError, AttributeError, RecursionError):
        code, message = None, f"{call.route.authority} answered with HTTP status {status}"
    wait = headers.get("retry-after", "0")
    if isinstance(code, str):
        failure = from_code(call, code, message, status)
        if code == "rate_limited" and not isinstance(failure, Busy):
            return Throttled(failure, _retry_after(wait))
        return failure
    if status == 502 and code and _GONE in message:
        return from_code(call, "unavailable", message, status)
    if status in (429, 502, 503, 504):
        kind = {429: errors.RateLimitException, 503: errors.ServiceBusyException}.get(
            status, errors.SandboxUnreachableException
        )
        error = call.error(kind, message, status_code=status)
        if status == 503 and _INTERRUPTED in message:
            return Interrupted(error)
        return Busy(error, _retry_after(wait))
    if code is None:  # a proxy's 404 must not pass for a missing file or sandbox
        return stranger(call, message, status)
    return from_code(call, _STATUSES.get(status, "internal"), message, status)


def stranger(call: Call, message: str, status: int | None = None) -> errors.SandlotException:
    hint = "Check that the URL, and any proxy on the way, leads to a Sandlot server."
    return call.error(
        errors.SandboxException, message, code="bad_response", hint=hint, status_code=status
    )


def _retry_after(value: str) -> float:
    if value.isdecimal():
        return float(value)
    from email.utils import parsedate_to_datetime  # slow to import

    try:
        return parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
