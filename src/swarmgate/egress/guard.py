"""Whether the rules let a request go to a host, and to the addresses that it resolves to. No I/O."""

from dataclasses import dataclass

from yarl import URL

from swarmgate.config.egress import EgressRules, host_of
from swarmgate.egress.addresses import LINK_LOCAL, METADATA, address_of, kind_of
from swarmgate.egress.errors import EgressDenied


@dataclass(frozen=True)
class Permit:
    """Leave to call one origin. Requests share connections only if their permits are equal."""

    scheme: str
    host: str
    port: int
    private_under: EgressRules | None  # the rules that list it as private

    def check(self, answer: str) -> None:
        if (address := address_of(answer)) is None:
            raise EgressDenied(f"{self.host} resolves to something that is not an address")
        if (kind := kind_of(address)) is None:
            return
        reason = f"{self.host} {'is' if address_of(self.host) else 'resolves to'} a {kind} address"
        if kind in (LINK_LOCAL, METADATA):
            raise EgressDenied(f"{reason}, which no setting permits")
        if self.private_under is None:
            raise EgressDenied(reason, "egress.private", f"{self.host}:{self.port}")


def permit_for(url: URL, rules: EgressRules) -> Permit:
    """Judged before any lookup, since a name that is looked up can carry a secret to its owner's server."""
    if url.raw_user or url.raw_password:
        raise EgressDenied("a URL may not hold a user or a password; send an Authorization header")
    host, port = host_of(url), url.port or 0
    permit = Permit(url.scheme, host, port, rules if f"{host}:{port}" in rules.private else None)
    if address_of(host):
        permit.check(host)  # an address is dialled without a lookup
    if permit.private_under is None and not rules.allows(host, port):
        raise EgressDenied(f"{host} is not a listed host", "egress.allow", host)
    return permit
