"""Which headers cross the proxy, in each direction."""

import re
from collections.abc import Callable

import h11

from sandlot._shared.http import is_loopback
from sandlot.server.egress.http import Headers
from sandlot.server.errors import InvalidArgument
from sandlot.server.proxy.admission import PASS_PREFIX, TOKEN_HEADER
from sandlot.server.proxy.visit import Visit

IsCredential = Callable[[bytes, bytes], bool]
"""From a header's name and value, whether it opens something on this server."""

_HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade http2-settings content-length""".split()  # the length is set anew
)
_FOR_THE_PROXY = frozenset(
    (b"host", b"expect", b"e2b-sandbox-id", b"e2b-sandbox-port", TOKEN_HEADER)
)
_FORWARDING = re.compile(rb"forwarded|x[-_]real[-_]ip|x[-_]forwarded[-_].*")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
# With the routing headers, a guest's bytes are served on the API's own origin.
_INERT = [
    (b"content-security-policy", b"sandbox"),
    (b"x-content-type-options", b"nosniff"),
    (b"vary", b"e2b-sandbox-id, e2b-sandbox-port"),
]


def _end_to_end(headers: Headers) -> Headers:
    listed = b",".join(value for name, value in headers if name == b"connection")
    dropped = _HOP_BY_HOP.union(map(bytes.strip, listed.lower().split(b",")))
    return [(name, value) for name, value in headers if name not in dropped]


def _without_pass(cookies: bytes) -> bytes:
    kept = [each for each in cookies.split(b";") if not each.strip().startswith(PASS_PREFIX)]
    return b";".join(kept).strip()


def _forwarding(visit: Visit) -> Headers:
    """Only a reverse proxy on this host is believed about who the client is."""
    chain, secure = [visit.peer.encode()], visit.secure
    if is_loopback(visit.peer):
        chain[:0] = [value for name, value in visit.headers if name == b"x-forwarded-for" and value]
        secure |= visit.header(b"x-forwarded-proto") == b"https"
    return [
        (b"x-forwarded-for", b", ".join(chain)),
        (b"x-forwarded-host", visit.host),
        (b"x-forwarded-proto", b"https" if secure else b"http"),
    ]


def _framing(visit: Visit) -> Headers:
    if (coding := visit.header(b"transfer-encoding")) is not None:
        if coding.lower() != b"chunked":
            raise InvalidArgument("the only Transfer-Encoding that is carried is chunked")
        return [(b"transfer-encoding", b"chunked")]
    length = visit.header(b"content-length")
    return [] if length is None else [(b"content-length", length)]


def request(visit: Visit, host_mask: str | None, is_credential: IsCredential) -> h11.Request:
    host = host_mask.replace("${PORT}", str(visit.port)).encode() if host_mask else visit.host
    headers = [(b"host", host)]
    for name, value in _end_to_end(visit.headers):
        if name == b"cookie":
            if others := _without_pass(value):
                headers.append((name, others))
        elif not (
            name in _FOR_THE_PROXY or _FORWARDING.fullmatch(name) or is_credential(name, value)
        ):
            headers.append((name, value))
    headers += _forwarding(visit) + _framing(visit)
    if offer := visit.client.offer:
        headers += [(b"connection", b"Upgrade"), (b"upgrade", offer)]
    else:
        headers.append((b"connection", b"close"))
    try:
        # Some small servers know a header only by its usual capitals.
        titled = [(name.title().replace(b"Websocket", b"WebSocket"), v) for name, v in headers]
        return h11.Request(method=visit.method, target=visit.target, headers=titled)
    except h11.LocalProtocolError:
        raise InvalidArgument("the request's target or headers are not valid HTTP/1.1") from None


def response(visit: Visit, head: h11.Response | h11.InformationalResponse) -> Headers:
    given = list(head.headers)
    if head.status_code > 599 or any(_CONTROL.search(value) for _, value in given):
        raise h11.RemoteProtocolError("a bad status or header")
    headers = [
        (name, value)
        for name, value in _end_to_end(given)
        if name != b"date" and not (name == b"set-cookie" and value.startswith(PASS_PREFIX))
    ]  # the server adds a date of its own
    named = dict(given)
    if head.status_code == 101:
        headers += [(b"connection", b"Upgrade"), (b"upgrade", named.get(b"upgrade", b""))]
    elif head.status_code not in (204, 304) and b"transfer-encoding" not in named:
        headers += [pair for pair in given if pair[0] == b"content-length"]
    return headers if visit.by_host else headers + _INERT
