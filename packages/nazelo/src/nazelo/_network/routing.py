"""The rtnetlink(7) requests that lay out a run's own namespaces.

They go through sockets that the jail hands out, and they lie on the path of every run, where pyroute2's import alone
would cost more than all the rest.
"""

import errno
import socket
import struct
from ipaddress import IPv4Address, IPv6Address

from nazelo._network.netlink import CREATE, EXCLUSIVE, Netlink, attribute, message, nested, text, u32

Address = IPv4Address | IPv6Address

LOOPBACK_INDEX = 1
FAR_END_INDEX = 1_000_000
"""Unlike any index in a sandbox: with one index at both ends, the kernel takes up to a second to notice the carrier."""
SANDBOX_LINK_NAME = "eth0"
MAIN_TABLE = 254
LOCAL_TABLE = 255

# Indexes into a link's IPv4 settings (linux/ip.h), each the twin of a file in /proc/sys/net/ipv4/conf/LINK/.
RP_FILTER = 8
ACCEPT_LOCAL = 23
ROUTE_LOCALNET = 26
LOOSE = 2

VETH_MAC = bytes.fromhex("026e617a656c")
"""On both ends. A link without ARP sends to its own address, so no neighbour is ever asked for."""

_IFF_UP, _IFF_NOARP, _IFF_MULTICAST = 0x1, 0x80, 0x1000
_NEWLINK, _GETLINK, _NEWADDR, _NEWROUTE, _GETROUTE, _NEWRULE, _DELRULE = 16, 18, 20, 24, 26, 32, 33
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_LINKINFO, _IFLA_AF_SPEC, _IFLA_NET_NS_FD = 1, 3, 4, 18, 26, 28
_IFLA_INFO_KIND, _IFLA_INFO_DATA, _VETH_INFO_PEER = 1, 2, 1
_IFLA_INET_CONF, _IFLA_INET6_ADDR_GEN_MODE, _GENERATE_NONE = 1, 8, b"\1"
_IFA_LOCAL, _IFA_F_NODAD = 2, 0x2
_RTA_DST, _RTA_OIF, _RTA_GATEWAY, _RTA_PREFSRC = 1, 4, 5, 7
_RTN_UNICAST, _RTN_LOCAL, _RTPROT_STATIC, _RTNH_F_ONLINK = 1, 2, 4, 0x4
_SCOPE_UNIVERSE, _SCOPE_HOST = 0, 254
_FRA_DST, _FRA_PRIORITY, _FRA_FWMARK, _FRA_IP_PROTO, _FRA_DPORT_RANGE = 1, 6, 10, 22, 24
_TO_TABLE, _BLACKHOLE = 1, 6
_IPV6_OFF = (errno.EACCES, errno.EOPNOTSUPP)
"""By the sysctl, and at boot."""

_NEXT_HOP: dict[int, Address] = {4: IPv4Address("169.254.0.1"), 6: IPv6Address("fe80::1")}
"""Nobody has these addresses. Naming one keeps a scan from filling the neighbour table, which the host shares."""


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def add_veth(sandbox_netns_fd: int, mtu: int) -> bytes:
    """A pair with one end here, at `FAR_END_INDEX`, and the other in the sandbox."""
    common = text(_IFLA_IFNAME, SANDBOX_LINK_NAME) + attribute(_IFLA_ADDRESS, VETH_MAC) + u32(_IFLA_MTU, mtu)
    peer = nested(_VETH_INFO_PEER, _link(0), common, u32(_IFLA_NET_NS_FD, sandbox_netns_fd))
    kind = nested(_IFLA_LINKINFO, text(_IFLA_INFO_KIND, "veth"), nested(_IFLA_INFO_DATA, peer))
    return message(_NEWLINK, CREATE | EXCLUSIVE, _link(FAR_END_INDEX), common, kind)


def sandbox_link(routes: Netlink) -> int:
    """The index of the sandbox's end."""
    (link,) = routes.exchange(message(_GETLINK, 0, _link(0), text(_IFLA_IFNAME, SANDBOX_LINK_NAME)))
    index: int = struct.unpack_from("=4xi", link)[0]
    return index


def bring_up(routes: Netlink, index: int) -> None:
    """Start one end of a veth so that it sends nothing of its own: no ARP, and no IPv6 autoconfiguration."""
    mode = nested(socket.AF_INET6, attribute(_IFLA_INET6_ADDR_GEN_MODE, _GENERATE_NONE))
    try:
        routes.exchange(message(_NEWLINK, 0, _link(index), nested(_IFLA_AF_SPEC, mode)))
    except OSError as error:
        if error.errno != errno.EAFNOSUPPORT:
            raise
    routes.exchange(message(_NEWLINK, 0, _link(index, _IFF_UP | _IFF_NOARP, _IFF_UP | _IFF_NOARP | _IFF_MULTICAST)))


def set_up(index: int, up: bool) -> bytes:
    return message(_NEWLINK, 0, _link(index, _IFF_UP if up else 0, _IFF_UP))


def set_ipv4(index: int, settings: dict[int, int]) -> bytes:
    values = nested(_IFLA_INET_CONF, *(u32(setting, value) for setting, value in settings.items()))
    return message(_NEWLINK, 0, _link(index), nested(_IFLA_AF_SPEC, nested(socket.AF_INET, values)))


def try_address(routes: Netlink, index: int, address: Address) -> bool:
    """Give the link an address. False if that is an IPv6 one and IPv6 is switched off."""
    header = struct.pack("=BBBBI", family_of(address), address.max_prefixlen, _IFA_F_NODAD, 0, index)
    try:
        routes.exchange(message(_NEWADDR, CREATE, header, attribute(_IFA_LOCAL, address.packed)))
    except OSError as error:
        if address.version == 6 and error.errno in _IPV6_OFF:
            return False
        raise
    return True


def route_to_loopback(source: Address) -> bytes:
    """A default route by which every packet comes back in. Being local, it lets ICMP errors come from any address."""
    header = _route(source, MAIN_TABLE, _RTN_LOCAL)
    return message(_NEWROUTE, CREATE, header, u32(_RTA_OIF, LOOPBACK_INDEX), _preferred(source))


def route_over(index: int, source: Address, table: int = MAIN_TABLE) -> bytes:
    """A default route over a veth."""
    header = _route(source, table, _RTN_UNICAST, _RTNH_F_ONLINK)
    next_hop = attribute(_RTA_GATEWAY, _NEXT_HOP[source.version].packed)
    return message(_NEWROUTE, CREATE, header, u32(_RTA_OIF, index), next_hop, _preferred(source))


def rule_for_mark(family: int, mark: int, table: int) -> bytes:
    return message(_NEWRULE, CREATE, _rule(family, table, _TO_TABLE), u32(_FRA_FWMARK, mark))


def rule_for_port(address: Address, protocol: int, port: int, table: int) -> bytes:
    """At the priority of the local table's rule, and behind it until `put_local_rule_last`."""
    return message(
        _NEWRULE,
        CREATE,
        _rule(family_of(address), table, _TO_TABLE, address.max_prefixlen),
        u32(_FRA_PRIORITY, 0),
        attribute(_FRA_DST, address.packed),
        attribute(_FRA_IP_PROTO, bytes([protocol])),
        attribute(_FRA_DPORT_RANGE, struct.pack("=HH", port, port)),
    )


def put_local_rule_last(family: int) -> bytes:
    rule = _rule(family, LOCAL_TABLE, _TO_TABLE) + u32(_FRA_PRIORITY, 0)
    return message(_DELRULE, 0, rule) + message(_NEWRULE, CREATE, rule)


def discard_protocol(family: int, protocol: int) -> bytes:
    """Nothing of this protocol is routed, except to the namespace's own addresses."""
    rule = _rule(family, 0, _BLACKHOLE) + u32(_FRA_PRIORITY, 1)
    return message(_NEWRULE, CREATE, rule, attribute(_FRA_IP_PROTO, bytes([protocol])))


def is_local(routes: Netlink, address: Address) -> bool:
    """Whether packets to `address` stay in this namespace. Raises OSError if there is no route to it."""
    header = struct.pack("=BB10x", family_of(address), address.max_prefixlen)
    (route,) = routes.exchange(message(_GETROUTE, 0, header, attribute(_RTA_DST, address.packed)))
    return route[7] == _RTN_LOCAL


def _link(index: int, flags: int = 0, changed: int = 0) -> bytes:
    return struct.pack("=4xiII", index, flags, changed)


def _route(source: Address, table: int, kind: int, flags: int = 0) -> bytes:
    scope = _SCOPE_HOST if kind == _RTN_LOCAL else _SCOPE_UNIVERSE
    return struct.pack("=B3xBBBBI", family_of(source), table, _RTPROT_STATIC, scope, kind, flags)


def _preferred(source: Address) -> bytes:
    # IPv6 has only the one address to choose, and refuses to be told while it is still setting that up.
    return attribute(_RTA_PREFSRC, source.packed) if source.version == 4 else b""


def _rule(family: int, table: int, action: int, destination_bits: int = 0) -> bytes:
    return struct.pack("=BB2xB2xB4x", family, destination_bits, table, action)
