"""The addresses that nobody may have the server dial, unless its operator allows them."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from sandlot.server import netlink
from sandlot.server.egress.ranges import Ranges
from sandlot.server.network import HOST_ADDRESS

# The server dials only IPv4 for others. Documentation and benchmarking ranges are left out, since
# real networks use them.
_RESERVED = {
    "0.0.0.0/8": "a reserved address",
    "10.0.0.0/8": "a private address",
    "100.64.0.0/10": "a carrier-grade NAT address",
    "127.0.0.0/8": "a loopback address",
    "168.63.129.16/32": "Azure's platform address",
    "169.254.0.0/16": "a link-local address",
    "172.16.0.0/12": "a private address",
    "192.0.0.0/24": "a reserved address",
    "192.168.0.0/16": "a private address",
    "224.0.0.0/4": "a multicast address",
    "240.0.0.0/4": "a reserved address",
}
RESERVED = {IPv4Network(text): kind for text, kind in _RESERVED.items()}
LOOPBACK = IPv4Address("127.0.0.1")


@dataclass(frozen=True, slots=True)
class _Exemption:
    network: IPv4Network
    port: int | None


class Guard:
    """`allowed` is the operator's list, of ranges, addresses, and addresses with a port."""

    def __init__(self, allowed: Iterable[str], setting: str) -> None:
        self._setting = setting
        self._exemptions = []
        for entry in allowed:
            network, _, port = entry.partition(":")
            self._exemptions.append(_Exemption(IPv4Network(network), int(port) if port else None))

    def refusal(self, address: IPv4Address, port: int) -> str | None:
        """A range never covers the host's own addresses: each must be named."""
        matches = [
            each.network.prefixlen
            for each in self._exemptions
            if address in each.network and each.port in (None, port)
        ]
        if 32 in matches:
            return None
        kind = next((kind for network, kind in RESERVED.items() if address in network), None)
        if kind and not matches:
            return f"{address} is {kind}, and the server's {self._setting} does not name it"
        if address.is_loopback or address.is_unspecified or netlink.is_local(str(address)):
            return f"{address} is the host's own, and the server's {self._setting} does not name it"
        return None

    def closed_ranges(self) -> Ranges:
        """As a guest sees them, in which HOST_ADDRESS stands for the host's loopback."""
        holes = [each.network for each in self._exemptions]
        if IPv4Network(LOOPBACK) in holes:
            holes.append(IPv4Network(HOST_ADDRESS))
        return (Ranges.of(RESERVED) - Ranges.of(holes)) | Ranges.of([IPv4Network("127.0.0.0/8")])
