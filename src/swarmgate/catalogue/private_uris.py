"""URIs for the resources whose own URI holds something that masking hides, such as an email address.

A marker would not say which resource is meant, so the listing gives a qualified URI with the resource's own one
encrypted inside. It is always the same, and works on any replica.
"""

from base64 import b32decode, b32encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from swarmgate.connectors.base import Connector
from swarmgate.protocol import uris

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
