"""Telling public addresses from the rest, however they are spelled. This module does no I/O.

The table is our own, as `ipaddress.is_global` passes NAT64, 6to4, multicast and mapped carrier-grade NAT addresses.
It holds IANA's special-purpose registries, and the addresses outside link-local at which clouds serve credentials.
"""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network

LINK_LOCAL = "link-local"
METADATA = "cloud metadata"
RESERVED = "reserved"

_KINDS = {  # An address is of the first kind that matches it.
    LINK_LOCAL: "169.254.0.0/16 fe80::/10",
    METADATA: "100.100.100.200/32 168.63.129.16/32 192.0.0.192/32 fd00:ec2::254/128 fd20:ce::254/128",
    "loopback": "127.0.0.0/8 ::1/128",
    "private": "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
    "multicast": "224.0.0.0/4 ff00::/8",
    "documentation": "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001:db8::/32 3fff::/20",
    RESERVED: (
        "0.0.0.0/8 192.0.0.0/24 192.31.196.0/24 192.52.193.0/24 192.88.99.0/24 192.175.48.0/24 198.18.0.0/15 "
        "240.0.0.0/4 2001::/23 2620:4f:8000::/48 "
        "::/3 4000::/2 8000::/1"  # This is all but 2000::/3, the only IPv6 space that is given out.
    ),
}
_TABLE = [(ip_network(each), kind) for kind, ranges in _KINDS.items() for each in ranges.split()]

# In these ranges the last 32 bits are an IPv4 address. They are the mapped and compatible ones (RFC 4291), the
# translated one (RFC 2765) and NAT64 (RFC 6052).
_CARRY_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")  # RFC 8215 defines this range.
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")  # These mark a tunnel under any prefix (RFC 5214).

Address = IPv4Address | IPv6Address


def _destinations(address: Address) -> list[Address]:
    """Every address that a packet sent to this one may arrive at."""
    if isinstance(address, IPv4Address) or int(address) <= 1:
        return [address]
    tail = IPv4Address(address.packed[-4:])
    if any(address in each for each in _CARRY_IPV4):
        return [tail]
    tunnelled = [tail] if address.packed[8:12] in _ISATAP or address in _LOCAL_NAT64 else []
    return [*(address.teredo or [address.sixtofour or address]), *tunnelled]


def address_of(host: str) -> Address | None:
    """The address that a host spells out, or None if the host is a name."""
    with suppress(OSError, ValueError):
        if ":" in host:
            return IPv6Address(host.strip("[]"))
        return IPv4Address(socket.inet_aton(host.rstrip(".")))  # This also reads octal, hex and short forms.
    return None


def kind_of(address: Address) -> str | None:
    """Why an address is not public, or None if it is."""
    destinations = _destinations(address)
    zoned = RESERVED if isinstance(address, IPv6Address) and address.scope_id else None
    return next((kind for network, kind in _TABLE for each in destinations if each in network), zoned)
