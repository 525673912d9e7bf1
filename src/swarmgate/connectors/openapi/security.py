"""A spec's security schemes, and the credentials that go with a call. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass

from swarmgate.connectors.openapi.document import Document, Unservable, part
from swarmgate.connectors.rest.message import RequestBuilder
from swarmgate.connectors.rest.parts import pairs
from swarmgate.protocol.jsonrpc import Json

AUTHORIZATION = ("header", "authorization")


@dataclass(frozen=True)
class Scheme:
    key: str  # its name in the spec, and under `secrets`
    slot: tuple[str, str]  # the place and the name of what it fills
    prefix: str | None = None

    def apply(self, message: RequestBuilder, credential: str) -> None:
        (place, name), credential = self.slot, credential.strip()
        if self.prefix:
            message.authorize(self.prefix, credential)
            return
        message.credentials.append(credential)
        if place == "query":
            message.query += pairs([(name, credential)])
        elif place == "cookie":
            message.add_cookie(name, credential)
        else:
            message.headers[name] = credential


def slot_of(place: str, name: str) -> tuple[str, str]:
    return place, name.lower() if place == "header" else name


def declared_schemes(document: Document) -> Json:
    return part(part(document.root, "components", dict), "securitySchemes", dict)


def _scheme(document: Document, key: str) -> Scheme:
    if key not in (known := declared_schemes(document)):
        raise Unservable(f"the security scheme {key} is not defined")
    declared = document.resolved(known[key], f"the security scheme {key}")
    kind = part(declared, "scheme" if declared.get("type") == "http" else "type", str).lower()
    if kind == "apikey" and declared.get("in") in ("header", "query", "cookie") and part(declared, "name", str):
        return Scheme(key, slot_of(declared["in"], declared["name"]))
    if kind in ("basic", "bearer", "oauth2", "openidconnect"):
        return Scheme(key, AUTHORIZATION, "Basic" if kind == "basic" else "Bearer")
    raise Unservable(f"the security scheme {key} ({kind or 'no type'}) is not one that can be sent")


def schemes_for(
    document: Document, operation: Json, secrets: Collection[str], headers: Collection[str]
) -> list[Scheme]:
    """The alternative that lacks least, without the schemes that the operator's `headers` stand in for."""
    usable: list[list[Scheme]] = []
    faults: list[Unservable] = []
    for alternative in part(operation if "security" in operation else document.root, "security", list):
        try:
            usable.append([_scheme(document, key) for key in document.resolved(alternative, "each entry of security")])
        except Unservable as fault:
            faults.append(fault)
    if faults and not usable and not headers:
        raise faults[0]
    typed = {slot_of("header", name) for name in headers}
    usable = [[each for each in schemes if each.key in secrets or each.slot not in typed] for schemes in usable]
    return min(usable, key=lambda schemes: (sum(each.key not in secrets for each in schemes), not schemes), default=[])
