"""Who may reach a private port: the traffic token's holder, and a browser that it sent a link."""

import hmac
import re
import time
from collections.abc import Iterator
from urllib.parse import quote

from starlette.responses import Response

from sandlot._shared.previews import PASS_NAME, signed_pass
from sandlot.server.errors import PermissionDenied
from sandlot.server.proxy.visit import Visit

TOKEN_HEADER = b"e2b-traffic-access-token"
PASS_PREFIX = f"{PASS_NAME}=".encode()  # in a query, and as a cookie

_PASS = re.compile(rb"([0-9]{1,12})\.[0-9a-f]{64}")


def _seconds_left(given: bytes, token: str, port: int) -> int:
    """0 unless it is a pass for this port."""
    if not (match := _PASS.fullmatch(given)):
        return 0
    expiry = int(match[1])
    genuine = hmac.compare_digest(signed_pass(token, port, expiry).encode(), given)
    return max(0, int(expiry - time.time())) if genuine else 0


def redeem(visit: Visit, token: str) -> Response | None:
    """For a signed link: moves its pass from the address, which the guest sees, into a cookie."""
    path, _, query = visit.target.partition(b"?")
    fields = query.split(b"&")
    passes = [each.removeprefix(PASS_PREFIX) for each in fields if each.startswith(PASS_PREFIX)]
    if not (passes and visit.by_host):
        return None
    if not (seconds := _seconds_left(passes[-1], token, visit.port)):
        raise PermissionDenied("this link has expired, or is for another port; ask for a new one")

    # A browser would take what follows // or /\ for another host.
    location = "/" + quote(path.removeprefix(b"/"), safe="/%:@!$&'()*+,;=")
    location = "/." + location if location.startswith("//") else location
    if rest := [each for each in fields if not each.startswith(PASS_PREFIX)]:
        location += "?" + b"&".join(rest).decode()
    response = Response(None, 307, {"location": location, "cache-control": "no-store"})
    response.set_cookie(
        PASS_NAME, passes[-1].decode(), seconds, secure=visit.secure, httponly=True, samesite="lax"
    )
    return response


def _cookies(visit: Visit) -> Iterator[bytes]:
    """There can be several: any sandbox can set one for the whole domain."""
    for name, value in visit.headers:
        if name == b"cookie":
            for cookie in map(bytes.strip, value.split(b";")):
                if cookie.startswith(PASS_PREFIX):
                    yield cookie.removeprefix(PASS_PREFIX)


def _made_by_another_page(visit: Visit) -> bool:
    """SameSite is not enough, since all of a server's sandboxes are one site."""
    if (origin := visit.header(b"origin")) is not None:
        return origin.lower().partition(b"://")[2] != visit.host.lower()
    foreign = visit.header(b"sec-fetch-site") in (b"same-site", b"cross-site")
    return foreign and visit.header(b"sec-fetch-mode") != b"navigate"


def require_credential(visit: Visit, token: str) -> None:
    if (given := visit.header(TOKEN_HEADER)) is not None:
        if not hmac.compare_digest(token.encode(), given):
            raise PermissionDenied("E2B-Traffic-Access-Token is not this sandbox's traffic token")
    elif not (
        visit.by_host and any(_seconds_left(each, token, visit.port) for each in _cookies(visit))
    ):
        raise PermissionDenied(
            "this sandbox's ports are private: send its traffic token in "
            "E2B-Traffic-Access-Token, or open a new link from get_url"
        )
    elif _made_by_another_page(visit):
        raise PermissionDenied("this port is private, and the request came from another page")
