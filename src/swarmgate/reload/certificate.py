"""The certificate with which the gateway serves HTTPS: reading it, checking it, and telling local commands of it."""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from swarmgate.config.atomic_file import draft_of
from swarmgate.config.models import Address, Config
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from cryptography import x509

SERVED = "served.pem"  # This file in the data folder holds the certificate in force, without its chain or key.
# OpenSSL's own message does not name these mistakes, which come with pasting, joining and saving a file.
_SAVED_WRONG = {
    rb"-\0B\0E\0G": "is saved as UTF-16; save it as UTF-8",
    rb"-{10}BEGIN": "has two parts on one line; put a line break before each -----BEGIN",
    rb"(?m)^[ \t]+-----END": "is indented; remove the spaces at the start of its lines",
    rb"-----\r[^\n]": "has lines that end in a carriage return alone; save it with LF or CRLF line ends",
}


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


def _likely_cause(setting: str, path: Path) -> str:
    """Return a sentence to add to the message about a PEM file that could not be used, or nothing."""
    content = _read(setting, path)
    return next((f" {path.name} {cause}." for sign, cause in _SAVED_WRONG.items() if re.search(sign, content)), "")


def _read(setting: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SwarmgateError(f"Cannot read tls.{setting}, {path}: {error.strerror}.") from None


def load_certificate(config: Config) -> Certificate | None:
    """Read the pair that `tls` names, if it is set. Raises `SwarmgateError` with what is wrong with it."""
    if config.tls is None:
        return None
    from cryptography import x509

    cert, key = config.path(config.tls.cert), config.path(config.tls.key)
    try:
        leaf = x509.load_pem_x509_certificates(chain := _read("cert", cert))[0]
    except ValueError:
        cause = _likely_cause("cert", cert)
        raise SwarmgateError(f"tls.cert, {cert}, holds no whole certificate in PEM format.{cause}") from None
    if b"PRIVATE KEY-----" not in _read("key", key):
        raise SwarmgateError(f"tls.key, {key}, holds no private key in PEM format." + _likely_cause("key", key))

    def refuse_password() -> str:  # OpenSSL would otherwise ask at the terminal, and the gateway would hang.
        raise SwarmgateError(f"tls.key, {key}, is encrypted. Give the gateway a copy without a passphrase.")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(cert, key, refuse_password)
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror
        if reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise SwarmgateError(f"tls.key, {key}, is not the key of the first certificate in {cert}.") from None
        raise SwarmgateError(
            f"tls.cert, {cert}, or tls.key, {key}, is damaged, cut short or too weak: {reason}."
            + _likely_cause("cert", cert)
            + _likely_cause("key", key)
        ) from None
    if _read("cert", cert) != chain:
        raise SwarmgateError(f"tls.cert, {cert}, changed while it was being read. Try again.")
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
