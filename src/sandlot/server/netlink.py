"""The few netlink requests that the server makes, in the net namespace of the calling thread."""

import os
import socket
import struct
from collections.abc import Iterator

NETLINK_NETFILTER = 12
_REQUEST, _ACK, _REPLACE, _DUMP, _CREATE = 0x1, 0x4, 0x100, 0x300, 0x400
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _UDIAG_SHOW_VFS, _UNIX_DIAG_VFS = 4, 20, 2, 1
_IFF_UP = 1
_RTM_SETLINK, _RTM_NEWADDR, _RTM_NEWROUTE, _RTM_GETROUTE = 19, 20, 24, 26
_RTM_NEWNEIGH, _NDA_DST, _NDA_LLADDR, _NUD_PERMANENT = 28, 1, 2, 0x80
_IFLA_ADDRESS, _IFA_ADDRESS, _IFA_LOCAL = 1, 1, 2
_RTA_DST, _RTA_OIF, _RTA_PREFSRC = 1, 4, 7
_RTN_UNICAST = 1
_RT_TABLE_MAIN, _RTPROT_BOOT, _RT_SCOPE_LINK = 254, 3, 253
_NFULNL_MSG_CONFIG = 4 << 8 | 1
_NFULA_CFG_CMD, _NFULA_CFG_MODE, _NFULA_PAYLOAD = 1, 2, 9
_NFULNL_CFG_CMD_BIND, _NFULNL_COPY_PACKET = 1, 2
_LOOPBACK = 1

_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_RTMSG = struct.Struct("=8BI")


def _attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def _ask(link: socket.socket, kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    link.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body)
    reply = link.recv(4096)
    if _HEADER.unpack_from(reply)[1] == _NLMSG_ERROR and (
        error := -struct.unpack_from("=i", reply, _HEADER.size)[0]
    ):
        raise OSError(error, f"netlink: {os.strerror(error)}")
    return reply[_HEADER.size :]


def route_all_by_loopback(address: str) -> None:
    """Brings `lo` up, and gives it an address and the default route."""
    packed, flags = socket.inet_aton(address), _ACK | _CREATE | _REPLACE
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        _ask(link, _RTM_SETLINK, _ACK, struct.pack("=BxHiII", 0, 0, _LOOPBACK, _IFF_UP, _IFF_UP))
        ifaddrmsg = struct.pack("=4BI", socket.AF_INET, 32, 0, 0, _LOOPBACK)
        _ask(link, _RTM_NEWADDR, flags, ifaddrmsg, _attribute(_IFA_LOCAL, packed))
        where = _RT_TABLE_MAIN, _RTPROT_BOOT, _RT_SCOPE_LINK, _RTN_UNICAST
        device = _attribute(_RTA_OIF, struct.pack("=I", _LOOPBACK))
        rtmsg = _RTMSG.pack(socket.AF_INET, 0, 0, 0, *where, 0)
        _ask(link, _RTM_NEWROUTE, flags, rtmsg, device, _attribute(_RTA_PREFSRC, packed))


def join_to_peer(name: str, own: tuple[str, str], peer: tuple[str, str]) -> None:
    """Brings up a link that has one other end. Each end is an IPv4 address and a MAC."""
    index, flags = socket.if_nametoindex(name), _ACK | _CREATE | _REPLACE
    address, peer_address = socket.inet_aton(own[0]), socket.inet_aton(peer[0])
    mac, peer_mac = (bytes.fromhex(end[1].replace(":", "")) for end in (own, peer))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        ifinfomsg = struct.pack("=BxHiII", 0, 0, index, _IFF_UP, _IFF_UP)
        _ask(link, _RTM_SETLINK, _ACK, ifinfomsg, _attribute(_IFLA_ADDRESS, mac))
        ifaddrmsg = struct.pack("=4BI", socket.AF_INET, 32, 0, 0, index)
        ends = _attribute(_IFA_LOCAL, address), _attribute(_IFA_ADDRESS, peer_address)
        _ask(link, _RTM_NEWADDR, flags, ifaddrmsg, *ends)
        ndmsg = struct.pack("=B3xiHBB", socket.AF_INET, index, _NUD_PERMANENT, 0, 0)
        where = _attribute(_NDA_DST, peer_address), _attribute(_NDA_LLADDR, peer_mac)
        _ask(link, _RTM_NEWNEIGH, flags, ndmsg, *where)


def is_local(address: str) -> bool:
    """Whether the kernel would deliver this IPv4 address to the machine itself."""
    rtmsg = _RTMSG.pack(socket.AF_INET, 32, *[0] * 7)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        try:
            route = _ask(
                link, _RTM_GETROUTE, 0, rtmsg, _attribute(_RTA_DST, socket.inet_aton(address))
            )
        except OSError:
            return False  # there is no route to it
    return bool(_RTMSG.unpack_from(route)[7] != _RTN_UNICAST)


def subscribe_to_log(link: socket.socket, group: int, size: int) -> None:
    """Has the first `size` bytes of each packet that nftables logs to `group` sent to `link`."""
    nfgenmsg = struct.pack("!BBH", socket.AF_UNSPEC, 0, group)
    bind = _attribute(_NFULA_CFG_CMD, bytes([_NFULNL_CFG_CMD_BIND]))
    mode = _attribute(_NFULA_CFG_MODE, struct.pack("!IBx", size, _NFULNL_COPY_PACKET))
    _ask(link, _NFULNL_MSG_CONFIG, _ACK, nfgenmsg, bind, mode)


def _messages(datagram: bytes, fixed: int) -> Iterator[tuple[int, dict[int, bytes]]]:
    """Each one's type and attributes, which follow a structure of `fixed` bytes."""
    start = 0
    while start + _HEADER.size <= len(datagram):
        length, message, *_ = _HEADER.unpack_from(datagram, start)
        end, at, attributes = start + max(length, _HEADER.size), start + _HEADER.size + fixed, {}
        while at + _ATTRIBUTE.size <= min(end, len(datagram)):
            size, kind = _ATTRIBUTE.unpack_from(datagram, at)
            attributes[kind] = datagram[at + _ATTRIBUTE.size : at + size]
            at += max(size + -size % 4, _ATTRIBUTE.size)
        yield message, attributes
        start = end + -end % 4


def logged_packets(datagram: bytes) -> Iterator[bytes]:
    return (each[_NFULA_PAYLOAD] for _, each in _messages(datagram, 4) if _NFULA_PAYLOAD in each)


def devices_of_unix_sockets() -> set[int]:
    """Of the filesystems in which they are bound, in the kernel's own encoding."""
    request = struct.pack("=BBxxiII8x", socket.AF_UNIX, 0, -1, 0, _UDIAG_SHOW_VFS)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST | _DUMP, 0, 0)
    devices: set[int] = set()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.send(header + request)
        while True:
            for message, attributes in _messages(link.recv(1 << 16), 16):
                if message == _NLMSG_ERROR:
                    raise OSError("the kernel does not list Unix sockets; it needs unix_diag")
                if message == _NLMSG_DONE:
                    return devices
                if _UNIX_DIAG_VFS in attributes:
                    devices.add(struct.unpack("=II", attributes[_UNIX_DIAG_VFS])[1])
