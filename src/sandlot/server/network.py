"""What a sandbox's network is asked to be, and what a runtime provides for it."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

GUEST_ADDRESS = "169.254.0.21"
NAMESERVER = "169.254.0.53"
HOST_ADDRESS = "169.254.0.1"  # stands for the host's loopback, where the operator allows a port
HOST_NAME = "host.sandlot.internal"
ENVD_PORT = 49983
WEB_PORTS = (80, 443)


@dataclass(frozen=True, slots=True)
class SocksProxy:
    address: str  # host:port
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    server_name: str | None = None
    ca_cert: str | None = None


@dataclass(frozen=True, slots=True)
class EgressPolicy:
    allow: tuple[str, ...] = ()  # ranges and domains
    deny: tuple[str, ...] = ()
    rules: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)  # headers
    dns_servers: tuple[str, ...] | None = None
    proxy: SocksProxy | None = None


@dataclass(frozen=True, slots=True)
class IngressPolicy:
    public: bool = True
    localhost: bool = True  # whether a listener on the guest's loopback can be reached
    host_mask: str | None = None  # in which ${PORT} stands for the port
    https_ports: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Network:
    egress: EgressPolicy = EgressPolicy()
    ingress: IngressPolicy = IngressPolicy()


@dataclass(frozen=True, slots=True)
class Screen:
    """What the guest's own kernel refuses, so that its `connect` fails. The relay judges again."""

    refused: tuple[str, ...]  # addresses, and ranges as first-last, that do not overlap
    web: bool  # WEB_PORTS pass all the same, to be judged by name
    nameservers: tuple[str, ...]  # on port 53 these pass too


@dataclass(frozen=True, slots=True)
class Attempt:
    protocol: str  # "tcp" or "udp"
    address: str
    port: int


class Uplink(Protocol):
    """Where a guest's traffic comes out. Its sockets do not block, and the machine closes them."""

    @property
    def tcp(self) -> socket.socket:
        """Listens for its connections, to wherever they were aimed."""

    @property
    def dns(self) -> socket.socket:
        """Receives its DNS datagrams."""

    @property
    def refusals(self) -> socket.socket:
        """Is readable when `refused` has something."""

    def destination(self, connection: socket.socket) -> tuple[str, int]: ...

    def refused(self) -> list[Attempt]:
        """What the screen has refused since this was last asked."""
