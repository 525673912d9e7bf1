"""The vault's secrets, in the forms in which an upstream may echo them.

A secret is found wherever it stands, unless it is weak. A weak one is found only where it stands as a credential.
"""

import json
import re
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Collection, Iterator
from urllib.parse import quote, quote_plus, unquote

from swarmgate.masking.hints import utf8
from swarmgate.masking.markers import MARKER, OPENING
from swarmgate.masking.shapes import Span
from swarmgate.masking.weak import is_weak

_SHORTEST_LINE = 8  # A shorter line of a long secret, such as "}", is ordinary text.
_HINT_BYTES = 16
_MEMBER = re.compile(r'"[^"]*"\s*:\s*"?(.*?)"?,?')
_BASE64_END = re.compile(r"[A-Za-z0-9+/_-]?={0,2}")
_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*+(\\(?:u[0-9a-fA-F]{0,3})?)\Z")
_URL_SAFE = str.maketrans("+/", "-_")
_LONGEST_CREDENTIAL = 512  # No spelling of a weak secret is longer, even with a user's name.
_SCHEME = re.compile(r"(?i)\A(?:bearer|basic|token)[ +]+")
_BASE64 = re.compile(r"(?:[\w+/-]{4})*(?:[\w+/-]{2,3}={0,2})?", re.ASCII)
# What stands before the colon of `user:password@`. In `mailto:welcome@` and `npm:example@` it is no user's name.
_AFTER_USER = re.compile(r"""(?<=[^\s"':])(?<!mailto)(?<!\bnpm)""")


def _parts(secret: str) -> Iterator[str]:
    yield secret
    for line in map(str.strip, secret.splitlines()):
        member = _MEMBER.fullmatch(line) if line != secret else None
        part = member[1] if member else line.strip('",')
        if len(part) >= _SHORTEST_LINE and not part.startswith(("-----BEGIN", "-----END")):
            yield part


def _spellings(part: str) -> Iterator[str]:
    yield from (part, json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1])
    raw = utf8(part)
    for encoded in (quote(raw), quote(raw, ""), quote(raw, "!*'()"), quote_plus(raw)):
        yield from (encoded, re.sub(r"%\w\w", lambda escape: escape[0].lower(), encoded))


def base64_forms(secret: str) -> Iterator[str]:
    """The characters that depend on the secret alone, at each of its three places in a group of bytes."""
    raw = utf8(secret)
    for shift in range(3):
        core = b64encode(bytes(shift) + raw).decode()[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        yield from (core, core.translate(_URL_SAFE))


def forms_of(secret: str) -> set[str]:
    """The spellings of the whole of a secret."""
    return {form for form in (*_spellings(secret), *base64_forms(secret)) if form}


def hint_for(forms: Collection[str]) -> str:
    starts = sorted({utf8(form)[:_HINT_BYTES] for form in forms})
    return "|".join("".join(rf"\x{byte:02x}" for byte in start) for start in starts)


class Vaulted:
    def __init__(self, secrets: Collection[str]) -> None:
        parts = {part for secret in secrets if secret for part in _parts(secret)}
        self.weak = frozenset(filter(is_weak, parts))
        secrets = [secret for secret in secrets if secret and secret not in self.weak]
        self._plain = {form for part in parts - self.weak for form in _spellings(part)}
        self._forms = self._plain | {form for secret in secrets for form in base64_forms(secret) if form}
        self._passwords = {
            (f"{colon}{form}{at}", len(colon))
            for secret in self.weak
            for form in _spellings(secret)
            for colon, at in ((":", "@"), ("%3A", "%40"), ("%3a", "%40"))
        }
        self.hint = hint_for(self._forms | {framed for framed, _ in self._passwords})
        self.has_quotes = any('"' in secret for secret in secrets)
        self.needs_escapes = any(json.dumps(secret)[1:-1] != secret for secret in secrets)

    def holds_weak(self, value: str) -> bool:
        """Whether a value is a weak secret: as it is, behind `Bearer`, URL-encoded, or in the base64 of `Basic`."""
        if not self.weak or len(value) > _LONGEST_CREDENTIAL:
            return False
        bare = _SCHEME.sub("", unquote(value.strip()))
        readings = {value, bare}
        if _BASE64.fullmatch(bare):
            readings.update(urlsafe_b64decode(bare + "==").decode(errors="replace").strip().split(":", 1))
        return not self.weak.isdisjoint(readings)

    def find(self, text: str) -> Iterator[Span]:
        """Secrets that overlap are one span."""
        first = last = 0
        for start, end in sorted((*self._occurrences(text), *self._weak_passwords(text))):
            if start >= last:
                if last:
                    yield first, last
                first = start
            last = max(last, end)
        if last:
            yield first, last

    def _weak_passwords(self, text: str) -> Iterator[Span]:
        """The weak secrets that stand as the password of a URL or a DSN, as in `user:postgres@host`."""
        for framed, edge in self._passwords:
            end = 0
            while (start := text.find(framed, end)) >= 0:
                end = start + len(framed)
                if _AFTER_USER.match(text, start):
                    yield start + edge, end - edge

    def _occurrences(self, text: str) -> Iterator[Span]:
        for form in self._forms:
            end = 0
            while (start := text.find(form, end)) >= 0:
                end = start + len(form)
                opening = text.rfind(OPENING, max(start - 32, 0), start + len(OPENING))
                if opening >= 0 and (found := MARKER.match(text, opening)) and found.end() >= end:
                    continue  # The secret is part of a marker's own text.
                if escape := _OPEN_ESCAPE.search(text[max(start - 16, 0) : start]):
                    start -= len(escape[1])  # Half an escape would break the string around it.
                elif form[0] == form[-1] == '"':  # It was stored with quotes, which here may be JSON's own.
                    yield start + 1, end - 1
                    continue
                rest = None if form in self._plain else _BASE64_END.match(text, end)
                yield start, rest.end() if rest else end
