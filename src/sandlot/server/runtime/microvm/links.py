"""A VM's two links. Both end in QEMU's net namespace, which has no other.

One carries what the sandbox sends out. The other is between the server and the guest's init, so
nothing that the sandbox does to its own network cuts off its agent. guest/agent/vm_network.c has
the same addresses.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from sandlot.server import netlink
from sandlot.server.network import GUEST_ADDRESS
from sandlot.server.runtime import linux
from sandlot.server.runtime.descriptors import opened, write
from sandlot.server.runtime.uplink import Wiring

TUN = "/dev/net/tun"
AGENT_PORT, INIT_PORT = 1, 2


@dataclass(frozen=True, slots=True)
class Link:
    """Every VM has the same, so a restored guest finds its neighbours unchanged."""

    name: str
    host: str
    guest: str
    host_mac: str
    guest_mac: str


OUT = Link("out", "169.254.0.22", GUEST_ADDRESS, "02:53:00:00:00:01", "02:53:00:00:00:02")
CONTROL = Link("control", "169.254.1.1", "169.254.1.2", "02:53:00:00:01:01", "02:53:00:00:01:02")
LINKS = (OUT, CONTROL)

WIRING = Wiring(
    hook="prerouting",
    address=OUT.host,
    exempt=f'iifname "{CONTROL.name}" accept',
    chains=f"""chain arriving {{
    type filter hook prerouting priority raw; policy drop;
    iifname "{OUT.name}" ip saddr {OUT.guest} accept
    iifname "{CONTROL.name}" ip saddr {CONTROL.guest} ip daddr {CONTROL.host} notrack accept
  }}
  chain untracked {{
    type filter hook output priority raw
    ip daddr {CONTROL.guest} notrack
  }}""",
)


@contextmanager
def new_network(host_namespace: int) -> Iterator[list[int]]:
    """Within the block this thread is in a new net namespace. Yields a tap for each of LINKS."""
    linux.unshare(linux.CLONE_NEWNET)
    with ExitStack() as stack:
        stack.callback(linux.setns, host_namespace, linux.CLONE_NEWNET)
        # A new namespace may copy these from the host's.
        write("/proc/sys/net/ipv4/ip_forward", 0)
        with suppress(FileNotFoundError):
            write("/proc/sys/net/ipv6/conf/default/disable_ipv6", 1)
        taps = [stack.enter_context(opened(TUN, os.O_RDWR)) for _ in LINKS]
        for tap, link in zip(taps, LINKS, strict=True):
            linux.tunsetiff(tap, link.name, linux.IFF_TAP | linux.IFF_NO_PI | linux.IFF_VNET_HDR)
            netlink.join_to_peer(
                link.name, (link.host, link.host_mac), (link.guest, link.guest_mac)
            )
        yield taps
