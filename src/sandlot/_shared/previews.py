"""Links that open a sandbox's port in a browser."""

import time
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from sandlot._shared.call import Call
from sandlot._shared.http import is_loopback
from sandlot.exceptions import ConfigurationException

PASS_NAME = "sandlot_pass"  # of the query's field, and of the cookie
_MAX_SECONDS = 30 * 24 * 3600


def signed_pass(traffic_token: str, port: int, expiry: int) -> str:
    import hmac  # slow to import

    digest = hmac.digest(traffic_token.encode(), f"port:{port}:{expiry}".encode(), "sha256")
    return f"{expiry}.{digest.hex()}"


def check_port(call: Call, port: int, name: str = "port", least: int = 1) -> None:
    if type(port) is not int or not least <= port <= 65535:
        raise call.invalid(f"{name} must be a whole number from {least} to 65535")


class Previews(NamedTuple):
    """What the server said about reaching a sandbox from outside."""

    scheme: str | None  # None if it has no domain
    domain: str
    public_url: str | None
    signing_token: str | None  # None if the ports are public

    @classmethod
    def parse(cls, reply: Any) -> Self:
        token = None if reply.get("allowPublicTraffic", True) else reply["trafficAccessToken"]
        return cls(reply.get("previewScheme"), reply["domain"], reply.get("publicUrl"), token)

    def _origin(self, call: Call, label: str) -> str:
        if self.scheme:
            return f"{self.scheme}://{label}.{self.domain}"
        route = call.config._sandbox_route
        if is_loopback(route.host) and not route.prefix:
            # The port that this client dials, which differs from the server's through `ssh -L`.
            return f"{route.scheme}://{label}.localhost:{route.port}"
        raise call.error(
            ConfigurationException,
            f"the server at {route.authority} has no domain for its sandboxes' ports",
            hint="Forward the port to this machine (`sandbox.forward`, `sandlot sandbox forward`), "
            "or start the server with --domain.",
        )

    def url(self, call: Call, port: int, path: str, expires_in: float) -> str:
        check_port(call, port)
        if not (isinstance(path, str) and path.startswith("/")):
            raise call.invalid("the path must start with /")
        if not (isinstance(expires_in, int | float) and 1 <= expires_in <= _MAX_SECONDS):
            raise call.invalid("a link must expire in 1 second to 30 days")
        target, mark, fragment = quote(path, safe="/%:@!$&'()*+,;=?#[]").partition("#")
        if self.signing_token:
            signed = signed_pass(self.signing_token, port, int(time.time() + expires_in) + 1)
            target += f"{'&' if '?' in target else '?'}{PASS_NAME}={signed}"
        return self._origin(call, f"{port}-{call.sandbox_id}") + target + mark + fragment
