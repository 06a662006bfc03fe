"""Sets a rule's headers on a request, and puts secrets in the place of their placeholders."""

import base64
import binascii
import re
from collections.abc import Awaitable, Callable, Collection, Mapping

from sandlot.server.egress import domains
from sandlot.server.egress.http import Headers
from sandlot.server.egress.log import Denied

PLACEHOLDER = re.compile(r"\$\{e2b\.secrets\.[^{}]{0,200}\}")
RANDOMIZED = "${e2b.secrets.v2."

Reveal = Callable[[str], Awaitable[bytes | None]]
"""The present value that a placeholder stands for, if there is one."""

_MAX_SECRETS = 32
_FOR_CREDENTIALS = re.compile(rb"auth|key|token|secret|password")
_FIT_FOR_A_HEADER = re.compile(rb"[^\x00-\x08\x0a-\x1f\x7f]*")


def placeholders_in(values: Collection[str]) -> frozenset[str]:
    return frozenset(found.lower() for value in values for found in PLACEHOLDER.findall(value))


def require_host(name: str, port: int, method: bytes, target: bytes, headers: Headers) -> None:
    """The request must be for the host that the connection is to."""
    host = next((value for key, value in headers if key.lower() == b"host"), b"")
    if domains.normal(host.decode("latin-1").removesuffix(f":{port}")) != name:
        raise Denied(f"its Host header is not {name}, which the connection is for")
    if not target.startswith(b"/") or method.upper() in (b"CONNECT", b"TRACE", b"TRACK"):
        raise Denied("CONNECT, TRACE and a whole URL as the target are not carried to this host")


class _Filling:
    def __init__(self, reveal: Reveal, granted: frozenset[str]) -> None:
        self._reveal = reveal
        self._granted = granted
        self._count = 0

    def _check_guests(self, placeholder: str, header: bytes) -> None:
        # Or it could read the value back from a header that hosts echo, such as Origin.
        if not _FOR_CREDENTIALS.search(header) or b"idempotency" in header:
            raise Denied(
                f"{header[:64].decode()} is not a header for credentials; set it by a rule"
            )
        # Or it could send any of its team's secrets, just by guessing the name.
        if not (placeholder.startswith(RANDOMIZED) or placeholder.lower() in self._granted):
            raise Denied(f"{placeholder!a} is not in the sandbox's variables")

    async def _value(self, placeholder: str) -> bytes:
        if (count := self._count + 1) > _MAX_SECRETS:
            raise Denied(f"it has more than {_MAX_SECRETS} placeholders")
        self._count = count
        if (value := await self._reveal(placeholder)) is None:
            is_randomized = placeholder.startswith(RANDOMIZED)
            shown = "a randomized placeholder" if is_randomized else ascii(placeholder)
            raise Denied(f"{shown} stands for no secret")
        return value

    async def _text(self, name: bytes, value: bytes, by_rule: bool) -> bytes:
        pieces: list[bytes] = []
        at = 0
        for found in PLACEHOLDER.finditer(value.decode("latin-1")):
            if not by_rule:
                self._check_guests(found[0], name.lower())
            pieces += value[at : found.start()], await self._value(found[0])
            at = found.end()
        return b"".join([*pieces, value[at:]])

    async def header(self, name: bytes, value: bytes, by_rule: bool) -> bytes:
        scheme, _, encoded = value.partition(b" ")
        if name.lower() == b"authorization" and scheme.lower() == b"basic":
            try:  # as git and `curl -u` send a password
                credentials = base64.b64decode(encoded, validate=True)
            except binascii.Error:
                credentials = b""
            if PLACEHOLDER.search(credentials.decode("latin-1")):
                return b"Basic " + base64.b64encode(await self._text(name, credentials, by_rule))
        filled = (await self._text(name, value, by_rule)).strip()
        if not _FIT_FOR_A_HEADER.fullmatch(filled):
            raise Denied("a secret that it uses has a line break or a control character")
        return filled


async def inject(
    headers: Headers, rule: Mapping[str, str], given: frozenset[str], reveal: Reveal
) -> Headers:
    """`given` are the placeholders in the sandbox's own variables."""
    filling = _Filling(reveal, given)
    overruled = {name.lower().encode() for name in rule}
    own = [pair for pair in headers if pair[0].lower() not in overruled]
    filled = [(name, await filling.header(name, value, by_rule=False)) for name, value in own]
    for name, value in ((key.encode(), text.encode()) for key, text in rule.items()):
        filled.append((name, await filling.header(name, value, by_rule=True)))
    return filled
