"""A machine's way out. No link leaves its net namespace, where nftables diverts to our sockets.

The guest can change none of this. While no server holds the sockets, its connections are refused.
"""

import errno
import socket
import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from sandlot.server import netlink
from sandlot.server.network import WEB_PORTS, Attempt, Screen
from sandlot.server.runtime import nftables

_PORT = 49981  # beside envd's, which guests' programs already keep clear of
_SO_ORIGINAL_DST = 80
_LOG_GROUP = 1
_SOCKET_BUFFER = 1 << 20  # these are charged to the server, not the guest
_PROTOCOLS = {socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp"}

_RULES = """
add table ip sandlot
flush table ip sandlot
table ip sandlot {{
  {chains}
  chain screen {{
    type filter hook {hook} priority mangle
    {exempt}
    ct state established accept
    limit rate over 2000/second burst 4000 packets goto refuse
    meta l4proto != tcp udp dport != 53 goto refuse
    meta l4proto tcp ct state != new reject with tcp reset
    ip daddr {{ {nameservers} }} th dport 53 accept
    {web}
    ip daddr != {{ {refused} }} meta l4proto {{ tcp, udp }} accept
    goto refuse
  }}
  chain refuse {{
    limit rate 50/second burst 200 packets log group {group} queue-threshold 1
    meta l4proto tcp reject with tcp reset
    reject
  }}
  chain divert {{
    type nat hook {hook} priority -100
    {exempt}
    meta l4proto tcp redirect to :{tcp}
    meta l4proto udp redirect to :{dns}
  }}
}}
"""


@dataclass(frozen=True, slots=True)
class Wiring:
    """How a guest's traffic enters the namespace. All but `address` is in nftables's language."""

    hook: str
    address: str  # to which that hook redirects
    exempt: str  # rules that accept what is not on its way out
    chains: str


def _bound(address: str, kind: socket.SocketKind) -> socket.socket:
    endpoint = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    with ExitStack() as undo:
        undo.enter_context(endpoint)
        if kind == socket.SOCK_STREAM:
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                endpoint.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BUFFER // 2)
        try:
            endpoint.bind((address, _PORT))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            endpoint.bind((address, 0))  # the guest took it while no server was running
        undo.pop_all()
    return endpoint


class Diversion:
    """Make it, and call `apply`, on a thread that is in the machine's net namespace."""

    def __init__(self, wiring: Wiring, loaded: Path) -> None:
        self._wiring = wiring
        self._loaded = loaded  # the rules that are in force, so that adopting need not load them
        self._screen: Screen | None = None
        with ExitStack() as undo:
            self.tcp = undo.enter_context(_bound(wiring.address, socket.SOCK_STREAM))
            self.tcp.listen(1024)
            self.dns = undo.enter_context(_bound(wiring.address, socket.SOCK_DGRAM))
            self.refusals = undo.enter_context(
                socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETLINK_NETFILTER)
            )
            netlink.subscribe_to_log(self.refusals, _LOG_GROUP, 64)
            self.refusals.setblocking(False)
            self.close = undo.pop_all().close

    def has(self, screen: Screen) -> bool:
        return screen == self._screen

    def apply(self, screen: Screen) -> None:
        rules = _RULES.format(
            hook=self._wiring.hook,
            exempt=self._wiring.exempt,
            chains=self._wiring.chains,
            nameservers=", ".join(screen.nameservers),
            web=f"tcp dport {{ {', '.join(map(str, WEB_PORTS))} }} accept" if screen.web else "",
            refused=", ".join(screen.refused),
            group=_LOG_GROUP,
            tcp=self.tcp.getsockname()[1],
            dns=self.dns.getsockname()[1],
        )
        if not self._loaded.exists() or self._loaded.read_text() != rules:
            self._loaded.unlink(missing_ok=True)
            nftables.load(rules)
            with suppress(OSError):  # a full disk only costs the next server some time
                self._loaded.write_text(rules)
        self._screen = screen

    def destination(self, connection: socket.socket) -> tuple[str, int]:
        original = connection.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        port, address = struct.unpack_from("!2xH4s", original)
        return socket.inet_ntoa(address), port

    def refused(self) -> list[Attempt]:
        try:
            datagram = self.refusals.recv(1 << 16)
        except OSError:  # there is none, or some were dropped
            return []
        attempts = []
        for packet in netlink.logged_packets(datagram):
            ports = (packet[0] & 0xF) * 4
            if protocol := _PROTOCOLS.get(packet[9]):
                port = int.from_bytes(packet[ports + 2 : ports + 4])
                attempts.append(Attempt(protocol, socket.inet_ntoa(packet[16:20]), port))
        return attempts
