"""What the SDK takes and returns about a sandbox's network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NoReturn, NotRequired, Self, TypedDict

from sandlot.exceptions import UnsupportedException

ALL_TRAFFIC = "0.0.0.0/0"


class SandboxNetworkTransform(TypedDict, total=False):
    headers: dict[str, str]
    """Set on each request, in place of the guest's own. A value can hold `Secret.fill(name)`."""


class SandboxNetworkTransformContext:
    """What a rule's callable is given. E2B's has only `iam`, which Sandlot refuses."""

    @property
    def iam(self) -> NoReturn:
        raise UnsupportedException(
            "iam cannot be honoured: Sandlot does not mint workload identity tokens"
        )


SandboxNetworkTransformResolver = Callable[
    [SandboxNetworkTransformContext], SandboxNetworkTransform
]


class SandboxNetworkRule(TypedDict, total=False):
    transform: SandboxNetworkTransform | SandboxNetworkTransformResolver
    """Without one, placeholders that the guest sends are still filled."""


SandboxNetworkRules = dict[str, list[SandboxNetworkRule]]


@dataclass(frozen=True)
class SandboxNetworkSelectorContext:
    """What a callable `allow_out` or `deny_out` is given."""

    all_traffic: str
    rules: Mapping[str, list[SandboxNetworkRule]]


SandboxNetworkSelector = list[str] | Callable[[SandboxNetworkSelectorContext], list[str]]


class SandboxEgressProxyTLSOpts(TypedDict, total=False):
    server_name: str
    """The name that its certificate must have. By default the host in `address`."""
    ca_cert: str
    """The authority to trust, as PEM. By default the server's."""


class SandboxEgressProxyOpts(TypedDict):
    address: str
    """A SOCKS5 proxy, as `host:port`."""
    username: NotRequired[str]
    password: NotRequired[str]
    tls: NotRequired[bool | SandboxEgressProxyTLSOpts]


class EgressOpts(TypedDict, total=False):
    allow_out: SandboxNetworkSelector
    """Addresses, ranges and domains. It beats `deny_out`, where a domain needs `ALL_TRAFFIC`."""
    deny_out: SandboxNetworkSelector
    """Addresses and ranges."""
    rules: SandboxNetworkRules
    """For each domain, a list of one rule for its HTTPS requests. A rule grants no access."""
    egress_proxy: SandboxEgressProxyOpts
    """Carries what the policy allows."""
    dns_servers: list[str]
    """By default the host's resolver."""


class SandboxNetworkOpts(EgressOpts, total=False):
    allow_public_traffic: bool
    """By default True. If False, its ports need its `traffic_access_token`."""
    expose_localhost_ports: bool
    """Whether a port that listens only on its loopback can be reached. By default True."""
    mask_request_host: str
    """The Host header that its ports are sent, in which `${PORT}` stands for the port."""
    https_ports: list[int]
    """Those of its ports that speak TLS."""


class SandboxNetworkUpdate(EgressOpts, total=False):
    allow_internet_access: bool
    """False is the same as `ALL_TRAFFIC` in `deny_out`."""


class SandboxNetworkRuleInfo(TypedDict, total=False):
    transform: SandboxNetworkTransform


class SandboxEgressProxyTLSInfo(TypedDict, total=False):
    server_name: str


class SandboxEgressProxyInfo(TypedDict):
    address: str
    username: NotRequired[str]
    tls: NotRequired[SandboxEgressProxyTLSInfo]


class SandboxNetworkInfo(TypedDict, total=False):
    """The options in force, without the proxy's password and `ca_cert`."""

    allow_out: list[str]
    deny_out: list[str]
    rules: dict[str, list[SandboxNetworkRuleInfo]]
    egress_proxy: SandboxEgressProxyInfo
    dns_servers: list[str]
    allow_public_traffic: bool
    expose_localhost_ports: bool
    mask_request_host: str
    https_ports: list[int]


@dataclass
class SandboxEgressEntry:
    """A connection, a refused datagram, or a lookup that gave no answer."""

    timestamp: datetime
    """When it began."""
    protocol: Literal["tcp", "udp", "dns"]
    name: str | None
    """The guest chose this text."""
    address: str | None
    port: int | None
    verdict: Literal["allowed", "denied", "failed"]
    reason: str | None
    bytes_sent: int
    bytes_received: int
    open: bool
    """While it is, its verdict and counts can still change."""

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        return cls(
            timestamp=datetime.fromisoformat(data["timestamp"]),
            protocol=data["protocol"],
            name=data["name"],
            address=data["address"],
            port=data["port"],
            verdict=data["verdict"],
            reason=data["reason"],
            bytes_sent=data["bytesSent"],
            bytes_received=data["bytesReceived"],
            open=data["open"],
        )
