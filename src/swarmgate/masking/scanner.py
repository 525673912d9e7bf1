"""The passes over one text, in order: vault secrets, JSON members, escaped strings, lines, shapes."""

import json
import re
from collections.abc import Collection, Iterable, Iterator

from swarmgate.masking import hints
from swarmgate.masking.keys import KEEP, Keys
from swarmgate.masking.markers import MARKER, Edit, Tally, edited, marker, number_keys
from swarmgate.masking.pairs import Pairs
from swarmgate.masking.shapes import Shape, Span
from swarmgate.masking.syntax import STRING_BODY, Quotes, unescaped
from swarmgate.masking.vaulted import Vaulted

MAX_ESCAPING = 12  # strings within strings; each level is read again, so a deeper one is hidden whole

_BULK = 768  # characters from which a text may be a list of like records
_VAULTED, _MEMBER, _SPACED_MEMBER, _LINE, _ESCAPE, _FIRST_SHAPE = range(6)
_NEVER = r"[^\x00-\xff]"
_HIDING_ESCAPE = r"\\u00[0-7]|\\/|@[\w.-]*\\u|\\[tnr]\\*[:=]"
# Passes over plain strings, to the next one with an escape, or to escaped JSON that has lost its opening quote.
_ESCAPED = re.compile(rf'(?:[^"\\]++|"[^"\\\n]*+(?:"|(?!\\))|\\(?![u"]))*+(?:"({STRING_BODY})"?|({STRING_BODY}))')
_CUT_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}\.{0,3}\Z")
_WORD_BACKWARDS = re.compile(r"[\w.@+-]*+")
_DIGITS = "0123456789.+-eE"
_NUMBER_END = re.compile(r"[\d.eE+-]*+(?=\s*+[,\]}])")


class Scanner:
    def __init__(self, vaulted: Vaulted, shapes: Iterable[Shape], keys: Keys | None, kept: "Scanner | None") -> None:
        """`kept` scans the values under `keep`."""
        self._vaulted, self._kept = vaulted, kept or self
        self._shapes = dict(enumerate(shapes, _FIRST_SHAPE))
        self._pairs = Pairs(keys) if keys else None
        patterns = [vaulted.hint or _NEVER, _NEVER, _NEVER, _NEVER, _HIDING_ESCAPE]
        if keys:
            key = hints.key_hint(keys.names)
            patterns[_MEMBER] = key + '":' + hints.NOT_A_MARKER
            patterns[_SPACED_MEMBER] = key + r'"\s+:|\\u[0-9a-fA-F]{4}[^"]*"\s*:'
            patterns[_LINE] = key + "[:=]"
        if vaulted.needs_escapes or (keys and not key):
            patterns[_ESCAPE] = r"\\"
        self._hints = hints.compiled((*patterns, *(shape.hint for shape in self._shapes.values()))).of

    def mask(self, text: str, tally: Tally, depth: int = 0) -> str:
        if "\0" in text and text.count("\0") * 3 > len(text):  # UTF-16 that a server read as UTF-8
            narrow = text.replace("\0", "")
            masked = self.mask(narrow, tally, depth)
            return text if masked is narrow else masked
        if not (hinted := self._hints(text)):
            return text
        if self._pairs and _MEMBER in hinted and _VAULTED not in hinted and len(text) > _BULK:
            bulk = self._pairs.in_bulk(text, tally)
            if bulk is not text and not (hinted := self._hints(text := bulk)):
                return text
        masked = _hide(text, self._vaulted.find(text), "secret", tally) if _VAULTED in hinted else text
        renamed = masked is not text  # a key may have been masked
        pieces = [masked]
        if self._pairs and (_MEMBER in hinted or _SPACED_MEMBER in hinted):
            pieces = self._pairs.members(masked, tally, _SPACED_MEMBER in hinted)
        for place, piece in enumerate(pieces):
            if place % 2:
                pieces[place] = self._kept.mask(piece, tally, depth)
            elif "\\" in piece:
                pieces[place] = "".join(self._around_escapes(piece, tally, depth))
            else:
                pieces[place] = self._plain(piece, tally, hinted if piece is text else None)
            renamed = renamed or pieces[place] != piece
        masked = "".join(pieces)
        if masked == text:
            return text
        return number_keys(masked) if renamed and '"' in masked else masked

    def _around_escapes(self, text: str, tally: Tally, depth: int) -> Iterator[str]:
        """A string with escapes is decoded and masked as a text of its own."""
        done = 0
        for match in _ESCAPED.finditer(text):
            start, end = match.span(match.lastindex or 0)
            if cut := end == len(text) and _CUT_ESCAPE.search(text, max(start, end - 8)):
                end = cut.start()
            body = text[start:end]
            if not body or (inner := unescaped(body)) is None:
                continue
            before = text[done : match.start(1) - 1 if match.lastindex == 1 else start]
            if match.lastindex == 2:  # the word that the escape stands in is part of it
                word = _WORD_BACKWARDS.match(before[:-129:-1])
                lead = word[0][::-1] if word else ""
                before, start, body, inner = before.removesuffix(lead), start - len(lead), lead + body, lead + inner
            kind = self._key_ending(before)
            if depth >= MAX_ESCAPING or (kind and kind != KEEP and not MARKER.fullmatch(inner)):
                masked = marker(kind or "secret", tally, inner if kind and depth < MAX_ESCAPING else "")
            else:
                masked = (self._kept if kind else self).mask(inner, tally, depth + 1)
            quote = '"' if match.lastindex == 1 else ""
            yield self._plain(before, tally) + quote
            yield body if masked is inner else _escaped(masked, body.isascii())
            done = match.end() if end == match.end(match.lastindex or 0) else end
            yield text[end:done]
        yield self._plain(text[done:], tally)

    def _key_ending(self, text: str) -> str:
        """The verdict on a `key =` that ends the text."""
        text = text[-256:].rstrip(" \t")
        if not self._pairs or not text.endswith((":", "=")) or text.endswith('":'):
            return ""
        return self._pairs.key_before(text, len(text) - 1)[0]

    def _plain(self, text: str, tally: Tally, hinted: Collection[int] | None = None) -> str:
        if not (hinted := hinted or self._hints(text)):
            return text
        shapes = [self._shapes[place] for place in sorted(hinted) if place in self._shapes]
        if not self._pairs or _LINE not in hinted:
            return _by_shape(text, shapes, tally)
        # Credentials go first, since a private key runs on past the line that names it.
        text = _by_shape(text, [shape for shape in shapes if shape.is_credential], tally)
        personal = [shape for shape in shapes if not shape.is_credential]
        pieces = self._pairs.lines(text, tally)
        quotes, at = Quotes("".join(pieces)), 0
        for place, piece in enumerate(pieces):
            if place % 2 == 0:
                opening = '"' if quotes.inside(at) else ""  # a kept value may end in the middle of a string
                pieces[place] = _by_shape(opening + piece, personal, tally)[len(opening) :]
            at += len(piece)
        return "".join(pieces)


def _escaped(text: str, ascii_only: bool) -> str:
    body = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
    return body if ascii_only else body.encode("utf-8", "backslashreplace").decode()  # lone surrogates


def _by_shape(text: str, shapes: Iterable[Shape], tally: Tally) -> str:
    for shape in shapes:
        if shape.kind == "credit_card":
            text = _hide(text, shape.find(text), shape.kind, tally)
        else:
            found = shape.find(text)
            text = edited(text, [(start, end, marker(shape.kind, tally, text[start:end])) for start, end in found])
    return text


def _hide(text: str, spans: Iterable[Span], kind: str, tally: Tally) -> str:
    """For what may be a JSON value in its own right, such as a number: its marker then needs quotes."""
    inside = Quotes(text).inside
    edits: list[Edit] = []
    done = 0
    for start, end in spans:
        if end <= done:
            continue
        start, replacement = max(start, done), marker(kind, tally, "" if kind == "secret" else text[start:end])
        if text[start] in _DIGITS + "{[" and not inside(start):
            lead = text[done:start].rstrip(_DIGITS)
            before = lead.rstrip()
            follows = before.endswith(('":', "[", ",")) or before.lstrip() == ":"  # the key was an escaped string
            if follows and (number := _NUMBER_END.match(text, end, end + 1024)):
                start, end, replacement = done + len(lead), number.end(), f'"{replacement}"'
        edits.append((start, end, replacement))
        done = end
    return edited(text, edits)
