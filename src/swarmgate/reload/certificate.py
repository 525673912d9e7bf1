"""The certificate with which the gateway serves HTTPS: reading it, checking it, and telling local commands of it."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from swarmgate.config.atomic_file import draft_of
from swarmgate.config.models import Address, Config
from swarmgate.config.pem_files import PemFile, first_certificate, load_pair
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from cryptography import x509

SERVED = "served.pem"  # This file in the data folder holds the certificate in force, without its chain or key.


@dataclass(frozen=True)
class Certificate:
    context: ssl.SSLContext
    leaf: "x509.Certificate"
    chain: bytes  # This is the file as it was read.

    def untimely(self, now: float) -> str | None:
        """Return why clients refuse the certificate at this time, if they do."""
        first, last = self.leaf.not_valid_before_utc, self.leaf.not_valid_after_utc
        if now > last.timestamp():
            return f"The certificate in tls.cert expired at {last:%Y-%m-%d %H:%M} UTC."
        if now < first.timestamp():
            return f"The certificate in tls.cert is not valid until {first:%Y-%m-%d %H:%M} UTC."
        return None

    def publish(self, folder: Path) -> None:
        """Leave the certificate in the data folder, where commands learn what to expect of their gateway."""
        from cryptography.hazmat.primitives.serialization import Encoding

        with draft_of(folder / SERVED, 0o600) as draft:
            draft.put_in_place([self.leaf.public_bytes(Encoding.PEM)])


def load_certificate(config: Config) -> Certificate | None:
    """Read the pair that `tls` names, if it is set. Raises `SwarmgateError` with what is wrong with it."""
    if config.tls is None:
        return None
    cert, key = config.path(config.tls.cert), config.path(config.tls.key)
    try:
        return _load(PemFile(cert, f"tls.cert ({cert})"), PemFile(key, f"tls.key ({key})"))
    except SwarmgateError as error:
        raise SwarmgateError(f"{error}.") from None


def _load(cert: PemFile, key: PemFile) -> Certificate:
    from cryptography import x509

    block = first_certificate(chain := cert.read("certificate"))
    if b"BEGIN TRUSTED" in block:
        raise cert.problem("begins with a TRUSTED CERTIFICATE; write that one plainly with: openssl x509 -in FILE")
    try:
        leaf = x509.load_pem_x509_certificate(block)
    except ValueError:
        raise cert.problem("begins with a damaged certificate") from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    load_pair(context, cert, key)
    if cert.read("certificate") != chain:
        raise cert.problem("changed while it was being read; try again")
    return Certificate(context, leaf, chain)


def _names(leaf: "x509.Certificate") -> list[str]:
    from cryptography import x509

    try:
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    found = (*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress))
    return [str(name).lower() for name in found]


def covers(leaf: "x509.Certificate", host: str) -> bool:
    return not {host, f"*.{host.partition('.')[2]}"}.isdisjoint(_names(leaf))


def url_for_certificate(url: str, folder: Path) -> str:
    """Return the gateway's local URL under a name that a browser accepts its certificate for, if there is one."""
    if (parts := urlsplit(url)).scheme != "https":
        return url
    from cryptography import x509

    leaf = x509.load_pem_x509_certificate((folder / SERVED).read_bytes())
    names = [name for name in _names(leaf) if "*" not in name]
    if not names or covers(leaf, parts.hostname or ""):
        return url
    return f"https://{Address(names[0], parts.port or 443)}"
