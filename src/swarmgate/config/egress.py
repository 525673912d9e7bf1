"""The `egress` setting, which says where untrusted code and untrusted documents may make the gateway connect."""

import re
import socket
from ipaddress import IPv6Address, ip_address
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializerFunctionWrapHandler, model_serializer, model_validator
from yarl import URL

from swarmgate.config.units import OneOrMany, Section

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LONGEST_NAME = 253


class _NotPublic(ValueError):
    """An entry is a well-formed host, but one that only `private` can list."""


def host_of(url: URL) -> str:
    """Return the URL's host in the one spelling in which hosts are listed, checked and dialled. Raises ValueError."""
    host = (url.raw_host or "").lower().removesuffix(".")
    if ":" in host:
        if "%" in host:
            raise ValueError("an address with a zone is not routed")
        return f"[{IPv6Address(host)}]"
    # Reading `url.host` raises for a label that begins with xn-- and is not Punycode.
    if len(host) > _LONGEST_NAME or not _NAME.fullmatch(host) or not url.host:
        raise ValueError("not a host name")
    if not _NUMBER.fullmatch(host.rpartition(".")[2]):
        return host
    try:
        return socket.inet_ntoa(socket.inet_aton(host))  # This also reads octal, hex and short forms.
    except OSError:
        raise ValueError("not an IPv4 address") from None


def _read(entry: Any, example: str) -> tuple[str, str, URL]:
    """Split an entry, which may be a pasted URL, into its wildcard, its host and its URL."""
    scheme, _, rest = str(entry).strip().lower().rpartition("://")
    if not scheme and re.fullmatch(r"[0-9a-f.:]+/\d+", rest):
        raise ValueError(f"is a range of addresses; list each host, such as {example}")
    wildcard = "*." if rest.startswith("*.") else ""
    try:
        url = URL(f"{scheme}://{rest.removeprefix(wildcard)}".removeprefix(":"))
        host = host_of(url)
        if not isinstance(entry, str) or scheme not in ("", "http", "https") or url.explicit_port == 0:
            raise ValueError
        if (wildcard and _is_address(host)) or rest.isdigit():  # A port alone would be read as an address.
            raise ValueError
    except ValueError:
        raise ValueError(f"is not a host; write one on each line, such as {example}") from None
    # A path or a user would seem to narrow the entry, but would not.
    if url.raw_path_qs not in ("", "/") or "@" in rest:
        raise ValueError(f"holds more than a host and a port, and only those are checked; write {wildcard}{host}")
    return wildcard, host, url


def _is_address(host: str) -> bool:
    return host.startswith("[") or host.replace(".", "").isdigit()


def allowed_host(entry: Any) -> str:
    if str(entry).strip() == "*":
        return "*"
    wildcard, host, url = _read(entry, 'api.example.com, api.example.com:8443 or "*.example.com"')
    if host == "localhost" or (_is_address(host) and not ip_address(host.strip("[]")).is_global):
        raise _NotPublic("is not a public host; list it with its port under private")
    return wildcard + host + (f":{url.explicit_port}" if url.explicit_port else "")


def private_host(entry: Any) -> str:
    wildcard, host, url = _read(entry, 'db.internal:8080, 10.0.0.5:80 or "[::1]:3000"')
    if wildcard:
        raise ValueError("cannot hold a wildcard; list each host:port")
    if url.port is None:
        raise ValueError(f"needs a port, such as {host}:8080")
    if _is_address(host) and ip_address(host.strip("[]")).is_link_local:
        raise ValueError("is a link-local address, which the gateway never calls")
    return f"{host}:{url.port}"


def public_or_private_host(entry: Any) -> str:
    try:
        return allowed_host(entry)
    except _NotPublic:
        return private_host(entry)


class EgressRules(Section):
    allow: Annotated[tuple[Annotated[str, BeforeValidator(allowed_host)], ...] | None, OneOrMany] = None
    """The only public hosts that may be called, such as `api.example.com` or `*.example.com`. By default, any."""
    private: Annotated[tuple[Annotated[str, BeforeValidator(private_host)], ...], OneOrMany] = ()
    """Each `host:port` that may be called although it is not public."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_blank_list(cls, value: Any) -> Any:
        """Refuse a blank `allow`. If it meant the default, commenting out the last host would allow all."""
        if isinstance(value, dict) and value.get("allow", ()) is None:
            raise ValueError('allow lists nothing; write allow: [] for no public host, or allow: "*" for any')
        return value

    @model_serializer(mode="wrap")
    def _write_no_blank_list(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out an unset `allow`, so that what is written can be read back."""
        return {key: value for key, value in write(self).items() if value is not None}

    def allows(self, host: str, port: int) -> bool:
        """Say whether a public host may be called. `host` is spelled as `host_of` gives it."""
        return self.allow is None or any(
            name.endswith(entry[1:]) if entry.startswith("*") else name == entry
            for entry in self.allow
            for name in (host, f"{host}:{port}")
        )

    def only_listed(self) -> "EgressRules":
        """Return the rules for code that holds secrets, for which an unset `allow` allows no host."""
        return self.model_copy(update={"allow": self.allow or ()})
