"""The certificate and key files that settings name, and the cause when one cannot be used.

OpenSSL reads these files. It takes CRLF, a byte-order mark at the start, and text around the PEM blocks. But it names
no other mistake in saving a file, and it silently skips a block whose first line it does not recognise. So a file is
looked over before OpenSSL gets it.
"""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError

Kind = Literal["certificate", "private key"]

MAX_BYTES = 16 * 1024**2  # A bundle of all public authorities takes well under 1MB.
_LABELS: dict[Kind, bytes] = {"certificate": b"CERTIFICATE", "private key": b"PRIVATE KEY"}
_BEGIN = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?-----BEGIN ([A-Z0-9 ]+)-----[ \t\r]*$")
_SAVED_WRONG = {
    rb"-\0B\0E\0G": "is saved as UTF-16, wholly or in part; save it as UTF-8",
    rb"-----(?:\xef\xbb\xbf)?-----BEGIN": "has two parts on one line; put a line break before each -----BEGIN",
    rb"(?m)^[ \t]++-----(?:BEGIN|END) ": "is indented; remove the spaces at the start of its lines",
    rb"-----\r++[^\n]": "has lines that end in a carriage return alone; save it with LF or CRLF line ends",
    rb"(?m)^[^#\n]{0,64}-----BEGIN [A-Z0-9 ]++-----(?:\\[rn]| ?[A-Za-z0-9+/]{32})": (
        "has lost its line breaks; -----BEGIN and -----END each need a line of their own"
    ),
    rb"(?m)^[^#\n]*(?<=[^\n])(?<!\xef\xbb\xbf)-----BEGIN [A-Z0-9 ]++-----\r?\n[A-Za-z0-9+/]": (
        "has other text before -----BEGIN on the same line; remove it"
    ),
    rb"(?:\xe2\x80[\x93\x94]|[\x96\x97])-?BEGIN |-----BEGIN[A-Z0-9 ]*+(?:-----)?\xc2?\xa0": (
        "has long dashes or a no-break space in a -----BEGIN line, as a word processor writes; copy it again"
    ),
}
# OpenSSL passes over a byte-order mark only at the start of the file, or directly after the block before.
_STRAY_MARK = re.compile(rb"(?m)^(?!-----END ).*\n\xef\xbb\xbf-----BEGIN")
_BLOCK = re.compile(
    rb"(?:[\w-]++:.*+\n)*+\s*+(?:(?:[ \t]*+[A-Za-z0-9+/=]++)++[ \t\r]*+\n)++"
    # OpenSSL ignores control characters at the end, such as the Ctrl-Z that `copy` appends on Windows.
    rb"-----END [A-Z0-9 ]++-----[\0-\t\v- ]*+(.*)"
)
_INSTEAD = {
    b"CERTIFICATE": "a certificate",
    b"PRIVATE KEY": "a private key",
    b"PUBLIC KEY": "a public key",
    b"CERTIFICATE REQUEST": "a request for a certificate",
    b"CRL": "a revocation list",
    b"PKCS7": "a PKCS #7 bundle; convert it with: openssl pkcs7 -print_certs -in FILE",
}
_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


@dataclass(frozen=True)
class PemFile:
    path: Path
    title: str  # Messages call the file this. They have no final full stop, so that each can be part of a sentence.

    def problem(self, clause: str) -> SwarmgateError:
        return SwarmgateError(f"{self.title} {clause}")

    def read(self, kind: Kind) -> bytes:
        """Return the content, or raise `SwarmgateError` unless it has a block of this kind and all can be read."""
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self.problem(f"cannot be read: {error.strerror}") from None
        if clause := _mistake_in(content, kind):
            raise self.problem(clause)
        return content

    def add_authorities_to(self, context: ssl.SSLContext) -> None:
        """Have the context trust the certificates in this file."""
        self.read("certificate")
        try:
            context.load_verify_locations(self.path)
        except OSError as error:
            raise self.problem(f"has a damaged certificate: {_reason(error)}") from None


def load_pair(context: ssl.SSLContext, cert: PemFile, key: PemFile, password: str | None = None) -> None:
    """Have the context present a certificate. Pass a `password` if a setting gives one, or an empty one if it could."""
    cert.read("certificate")
    is_encrypted = re.search(rb"BEGIN ENCRYPTED |Proc-Type: 4,ENCRYPTED", key.read("private key"))
    if is_encrypted and not password:
        advice = "give the gateway a copy without a passphrase" if password is None else "set its password"
        raise key.problem(f"is encrypted; {advice}")
    try:
        # Without a password, OpenSSL could ask for one at the terminal, and the gateway would hang.
        context.load_cert_chain(cert.path, key.path, password or "")
    except (OSError, ValueError) as error:
        if (reason := _reason(error)) in _MISMATCHES:
            raise key.problem(f"is not the key of the first certificate in {cert.title}") from None
        if is_encrypted and reason == "PEM lib":
            raise key.problem("does not open with its password, or is damaged") from None
        either = cert.title if cert == key else f"{cert.title} or {key.title}"
        raise SwarmgateError(f"{either} is damaged or too weak: {reason}") from None


def first_certificate(content: bytes) -> bytes:
    """Return the block of the first certificate in what `PemFile.read` gave, without the text around it."""
    begin = next(each for each in _BEGIN.finditer(content) if each[1].endswith(b"CERTIFICATE"))
    return content[begin.start() : content.index(b"-----", content.index(b"-----END", begin.end()) + 5) + 5]


def _reason(error: Exception) -> str:
    return getattr(error, "reason", None) or re.sub(r"^\[\w+\] | \(_ssl.*", "", str(error))


def _mistake_in(content: bytes, kind: Kind) -> str | None:
    """Return a clause that says what is wrong with a file, or None."""
    if len(content) > MAX_BYTES:
        return f"is larger than {show_size(MAX_BYTES)}"
    if clause := next((clause for sign, clause in _SAVED_WRONG.items() if re.search(sign, content)), None):
        return clause
    if _STRAY_MARK.search(content):
        return "has a byte-order mark in its middle, from joining files; save those without one and join them again"
    blocks = list(_BEGIN.finditer(content))
    labels = [each[1] for each in blocks if each[1] != b"OPENSSH PRIVATE KEY"]
    if not any(label.endswith(_LABELS[kind]) for label in labels):
        return _what_it_is(content, labels, kind)
    for begin in blocks:
        block = _BLOCK.match(content, begin.end() + 1)
        if not block or block[1]:
            line = content.count(b"\n", 0, begin.start()) + 1
            mistake = "has text after its -----END" if block else "is cut short, or has blank lines or other text in it"
            return f"has a block from line {line} that {mistake}"
    return None


def _what_it_is(content: bytes, labels: list[bytes], kind: Kind) -> str:
    """Describe a file that has no block of the wanted kind."""
    if not content.removeprefix(b"\xef\xbb\xbf").strip():
        return "is empty"
    if re.match(rb"(?s)\x30(?:\x80|\x82..|\x83...)\x02\x01\x03", content):  # A PKCS #12 file begins with its version.
        part = "-nokeys" if kind == "certificate" else "-nocerts -nodes"
        return f"is a PKCS #12 file, not PEM; convert it with: openssl pkcs12 {part} -in FILE"
    if re.match(rb"(?s)\x30(?:\x80|\x82..|\x83...)\x06\x09", content):  # A PKCS #7 file begins with its type.
        return "is a PKCS #7 bundle in DER, not PEM; convert it with: openssl pkcs7 -inform der -print_certs -in FILE"
    if re.match(rb"(?s)\x30(?:.|\x81.|\x82..)[\x30\x02]", content):
        tool = "x509" if kind == "certificate" else "pkey"
        return f"is in DER, not PEM; convert it with: openssl {tool} -inform der -in FILE"
    found = next((what for label in labels for end, what in _INSTEAD.items() if label.endswith(end)), None)
    return f"holds no {kind}, but {found}" if found else f"holds no {kind} in PEM format, which starts with -----BEGIN"
