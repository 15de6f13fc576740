"""Guarded addresses: those that lead into the machine or its private networks."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

LOOPBACK: tuple[Network, ...] = (IPv4Network("127.0.0.0/8"), IPv6Network("::1/128"))
LINK_LOCAL: tuple[Network, ...] = (IPv4Network("169.254.0.0/16"), IPv6Network("fe80::/10"))

# Spelled out, because `is_private` includes the documentation ranges and differs between Python versions.
_GUARDED_V4 = (
    IPv4Network("0.0.0.0/8"),
    IPv4Network("10.0.0.0/8"),
    IPv4Network("100.64.0.0/10"),
    IPv4Network("127.0.0.0/8"),
    IPv4Network("169.254.0.0/16"),
    IPv4Network("172.16.0.0/12"),
    IPv4Network("192.168.0.0/16"),
    IPv4Network("224.0.0.0/4"),
    IPv4Network("255.255.255.255/32"),
)
_GUARDED_V6 = (
    IPv6Network("64:ff9b:1::/48"),  # Local-use NAT64: only the site knows where the IPv4 address lies in it.
    IPv6Network("fc00::/7"),
    IPv6Network("fe80::/10"),
    IPv6Network("fec0::/10"),
    IPv6Network("ff00::/8"),
)
# These end in an IPv4 address. The first also holds :: and ::1, which unwrap into 0.0.0.0/8.
_WRAPPERS = (IPv6Network("::/96"), IPv6Network("::ffff:0:0:0/96"), IPv6Network("64:ff9b::/96"))


def parse_address(text: str) -> Address | None:
    """The address that `text` spells, if any. An IPv4-mapped address is the IPv4 address that a dial reaches."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


@lru_cache(maxsize=4096)
def is_guarded(address: str) -> bool:
    """Whether a name may lead to `address` only under `allowed_networks`. So it is for text that is no address.

    The machine's own addresses are guarded too, but only the caller knows them: see `Request.own_address`.
    """
    parsed = parse_address(address)
    return parsed is None or _guarded(parsed)


def _guarded(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return any(address in network for network in _GUARDED_V4)
    return any(address in network for network in _GUARDED_V6) or any(map(_guarded, _wrapped(address)))


def _wrapped(address: IPv6Address) -> tuple[IPv4Address, ...]:
    if any(address in network for network in _WRAPPERS):
        return (IPv4Address(address.packed[-4:]),)
    return (address.sixtofour,) if address.sixtofour else address.teredo or ()
