"""URIs for the resources whose own URI holds something that masking hides, such as an email address.

A marker would not say which resource is meant, so a listing or a link gives a qualified URI with the resource's own
one encrypted inside. It is always the same, and works on any replica.
"""

from base64 import b32decode, b32encode
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from swarmgate.connectors.base import Connector
from swarmgate.protocol import uris
from swarmgate.protocol.jsonrpc import Json

_PREFIX = "encrypted:"


def _cipher(connector: Connector) -> AESSIV:
    return AESSIV(connector.context.derive("resource URIs"))


def private_uri(connector: Connector, own_uri: str) -> str:
    encrypted = _cipher(connector).encrypt(own_uri.encode(errors="surrogatepass"), [connector.name.encode()])
    return uris.qualified(connector.name, _PREFIX + b32encode(encrypted).decode().rstrip("=").lower())


def decrypted(connector: Connector, uri: str) -> str:
    """The connector's own URI, given what follows its name in a qualified one. Any other text is returned as it is."""
    if not uri.startswith(_PREFIX):
        return uri
    letters = uri.removeprefix(_PREFIX).upper()
    try:
        encrypted = b32decode(letters + "=" * (-len(letters) % 8))
        return _cipher(connector).decrypt(encrypted, [connector.name.encode()]).decode(errors="surrogatepass")
    except (InvalidTag, ValueError):
        return uri


def with_private_links(connector: Connector, result: Json, masked: Json) -> Json:
    """A masked result, in which each resource link whose URI was masked has a private one, and so can be read."""

    def block(given: Any, shown: Any) -> Any:
        match given, shown:
            case {"type": "resource_link", "uri": str(uri)}, {"uri": hidden} if hidden != uri:
                named, own_uri = uris.split(uri)
                if named == connector.name:
                    return {**shown, "uri": private_uri(connector, own_uri)}
                # A client fetches a link to the web by itself, so the gateway does not stand in for it.
                return shown if uri.startswith(uris.WEB) else {**shown, "uri": private_uri(connector, uri)}
            case {"role": _, "content": inner}, {"content": shown_inner}:  # This is one of a prompt's messages.
                return {**shown, "content": block(inner, shown_inner)}
        return shown

    for field in ("content", "messages"):
        if isinstance(given := result.get(field), list) and isinstance(shown := masked.get(field), list):
            masked = {**masked, field: [block(*pair) for pair in zip(given, shown, strict=True)]}
    return masked
