"""A container's way out. It has only `lo`, on which nftables turns its traffic to our sockets.

The guest can change none of this. While no server holds the sockets, its connections are refused.
"""

import errno
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

from sandlot.server import netlink
from sandlot.server.network import GUEST_ADDRESS, WEB_PORTS, Attempt, Screen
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
  chain untracked {{
    type filter hook output priority raw
    ip saddr 127.0.0.0/8 ip daddr 127.0.0.0/8 notrack
  }}
  chain screen {{
    type filter hook output priority mangle
    ip daddr 127.0.0.0/8 accept
    ip daddr {own} accept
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
    type nat hook output priority -100
    ip daddr 127.0.0.0/8 accept
    ip daddr {own} accept
    meta l4proto tcp redirect to :{tcp}
    meta l4proto udp redirect to :{dns}
  }}
}}
"""


# A restored socket would send before its peer exists, and be reset.
HOLD_TCP = """
table inet hold {
  chain hold {
    type filter hook input priority -400
    meta l4proto tcp drop
  }
}
"""
RELEASE_TCP = "delete table inet hold"


def _bound(kind: socket.SocketKind) -> socket.socket:
    endpoint = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK)
    with ExitStack() as undo:
        undo.enter_context(endpoint)
        if kind == socket.SOCK_STREAM:
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                endpoint.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BUFFER // 2)
        try:
            endpoint.bind(("127.0.0.1", _PORT))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            endpoint.bind(("127.0.0.1", 0))  # the guest took it while no server was running
        undo.pop_all()
    return endpoint


class ContainerUplink:
    """Make it, and call `apply`, on a thread that is in the container's net namespace."""

    def __init__(self, loaded: Path) -> None:
        self._loaded = loaded  # the rules that are in force, so that adopting need not load them
        self._screen: Screen | None = None
        with ExitStack() as undo:
            self.tcp = undo.enter_context(_bound(socket.SOCK_STREAM))
            self.tcp.listen(1024)
            self.dns = undo.enter_context(_bound(socket.SOCK_DGRAM))
            self.refusals = undo.enter_context(
                socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETLINK_NETFILTER)
            )
            netlink.subscribe_to_log(self.refusals, _LOG_GROUP, 64)
            self.refusals.setblocking(False)
            netlink.route_all_by_loopback(GUEST_ADDRESS)
            self.close = undo.pop_all().close

    def has(self, screen: Screen) -> bool:
        return screen == self._screen

    def apply(self, screen: Screen) -> None:
        rules = _RULES.format(
            own=GUEST_ADDRESS,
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
