"""Domain errors, in the two shapes that clients parse, and as a page for browsers."""

import html
from http import HTTPStatus

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from starlette.responses import HTMLResponse, JSONResponse

from sandlot.server import errors

_TRANSLATIONS: dict[type[errors.SandlotError], tuple[int, Code]] = {
    errors.InvalidArgument: (400, Code.INVALID_ARGUMENT),
    errors.Unsupported: (400, Code.UNIMPLEMENTED),
    errors.Unauthenticated: (401, Code.UNAUTHENTICATED),
    errors.PermissionDenied: (403, Code.PERMISSION_DENIED),
    errors.NotFound: (404, Code.NOT_FOUND),
    errors.DeadlineExceeded: (408, Code.DEADLINE_EXCEEDED),
    errors.AlreadyExists: (409, Code.ALREADY_EXISTS),
    errors.IdempotencyMismatch: (409, Code.ALREADY_EXISTS),
    errors.WrongState: (409, Code.FAILED_PRECONDITION),
    errors.DataLost: (410, Code.OUT_OF_RANGE),
    # Clients take resource_exhausted to mean "try again later", which would not help here.
    errors.TooLarge: (413, Code.INVALID_ARGUMENT),
    errors.LimitReached: (429, Code.RESOURCE_EXHAUSTED),
    errors.SandboxUnreachable: (502, Code.UNAVAILABLE),
    errors.Unavailable: (503, Code.UNAVAILABLE),
    errors.DiskFull: (507, Code.RESOURCE_EXHAUSTED),
}
_ERROR_CODES: dict[type[errors.SandlotError], str] = {
    errors.IdempotencyMismatch: "idempotency_request_mismatch",
    errors.Unsupported: "unsupported",
    errors.AlreadyPaused: "already_paused",
    errors.NotRunning: "sandbox_paused",
    errors.NotFoundRunning: "sandbox_paused",
    errors.SandboxPaused: "sandbox_paused",
    errors.GuestUnresponsive: "guest_unresponsive",
    errors.RestoreFailed: "restore_failed",
    errors.AdminRequired: "admin_required",
    errors.AddressNotAllowed: "address_not_allowed",
    errors.TeamNotFound: "team_not_found",
    errors.QuotaReached: "team_limit",
    errors.RateLimited: "rate_limited",
    errors.TemplateBuilding: "template_building",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<body style="font: 1rem/1.5 system-ui; max-width: 36rem; margin: 20vh auto; padding: 0 1rem">
<h1>{title}</h1>
<p>Sandlot could not open this page: {message}.</p>
"""
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def _translate(error: errors.SandlotError) -> tuple[int, Code]:
    return next(_TRANSLATIONS[kind] for kind in type(error).__mro__ if kind in _TRANSLATIONS)


def printable(text: str) -> str:
    """Guests' file names, and callers' JSON, can hold surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def rest_error(status: int, message: str, **extra: str) -> JSONResponse:
    return JSONResponse({"code": status, "message": printable(message), **extra}, status)


def described(error: errors.SandlotError) -> dict[str, int | str]:
    said: dict[str, int | str] = {"code": _translate(error)[0], "message": printable(str(error))}
    if error_code := _ERROR_CODES.get(type(error)):
        said["error_code"] = error_code
    return said


def to_rest(error: errors.SandlotError, **extra: str) -> JSONResponse:
    wait = {"retry-after": str(error.retry_after)} if isinstance(error, errors.RateLimited) else {}
    return JSONResponse({**described(error), **extra}, _translate(error)[0], wait)


def to_page(error: errors.SandlotError) -> HTMLResponse:
    status = HTTPStatus(_translate(error)[0])
    message = html.escape(printable(str(error)))
    page = _PAGE.format(title=f"{status.value} {status.phrase}", message=message)
    return HTMLResponse(page, status.value, _PAGE_HEADERS)


def to_connect(error: errors.SandlotError) -> ConnectError:
    return ConnectError(_translate(error)[1], printable(str(error)))


def to_connect_response(error: errors.SandlotError) -> JSONResponse:
    """For an RPC that is refused before it begins."""
    status, code = _translate(error)
    return JSONResponse({"code": code.value, "message": printable(str(error))}, status)
