"""What an address is, however it is spelled. No I/O."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network

# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible (RFC 4291) and NAT64 (RFC 6052).
_CARRY_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(OSError, ValueError):
        if ":" not in host:
            return IPv4Address(socket.inet_aton(host.rstrip(".")))  # also reads octal, hex and short forms
        address = IPv6Address(host)
        return IPv4Address(address.packed[-4:]) if any(address in each for each in _CARRY_IPV4) else address
    return None


def is_link_local(host: str) -> bool:
    """False for a name, whose addresses are checked once it is resolved."""
    address = _address(host)
    return address is not None and address.is_link_local
