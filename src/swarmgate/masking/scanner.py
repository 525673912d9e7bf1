"""Runs the vault, the readers with their judge, and the shapes over one text, and replaces the spans that they find."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from swarmgate.masking import hints, readers
from swarmgate.masking.embedded import BYTE_ORDER_MARK, ESCAPE, NULS, Embedded, embedded_at
from swarmgate.masking.encoded import ENCODED_TEXT_HINT
from swarmgate.masking.entries import Entries
from swarmgate.masking.findings import Finding, fitted_to_json, mapped, merged, replaced
from swarmgate.masking.judge import Judge
from swarmgate.masking.links import outside_links, signed_links
from swarmgate.masking.markers import MARKER, OPENING, Budgeted, Referring, Tally, edited
from swarmgate.masking.names import PERSONAL_KINDS
from swarmgate.masking.readers.text import Text
from swarmgate.masking.records import RecordLists, judge_plain_members, put_back, set_aside
from swarmgate.masking.shapes import Shape, Span
from swarmgate.masking.syntax import is_json
from swarmgate.masking.vaulted import Vaulted

MAX_NESTING = 12  # Each level of texts within texts is read again, so a deeper one is hidden whole.

_LIST_OF_RECORDS = 768  # A text of this many characters may be one.
_VAULT_HINT, _NAME_HINT, _ESCAPE_HINT, _FIRST_SHAPE_HINT = range(4)
_NEVER = r"[^\x00-\xff]"
# These escapes can hide a name or a shape from the search.
_HIDING_ESCAPE = r"\\u00|\\x[0-9a-f]|\\/|@[\w.-]*\\u|\\\r?\n|&#|&commat;|(?:acute|tilde|uml|cedil);|\x00"
_SEPARATING_NUL = re.compile(r"\0(?<!\0[^\0]\0)(?![^\0]\0)")
_BLANK = "\0"  # No shape crosses this character.


class Scanner:
    def __init__(self, vaulted: Vaulted, shapes: Iterable[Shape], judge: Judge | None) -> None:
        """Without a judge, names mean nothing."""
        self._vaulted, self._judge = vaulted, judge
        self._shapes = dict(enumerate(shapes, _FIRST_SHAPE_HINT))
        self._names = judge and readers.name_search(judge.reads_personal_names, judge.keys.phrases)
        # A vault secret with quotes in it may be JSON itself, and must not be taken apart before it is looked for.
        has_shortcut = judge and not judge.keys.depend_on_context and not vaulted.has_quotes
        self._records = RecordLists(judge) if judge and has_shortcut else None
        any_escape = vaulted.needs_escapes or (judge and not all(map(str.isascii, judge.keys.phrases)))
        patterns = [vaulted.hint or _NEVER, self._names.hint if self._names else _NEVER]
        patterns += [_HIDING_ESCAPE + (r"|\\" if any_escape else ""), *(shape.hint for shape in self._shapes.values())]
        self._patterns = tuple(patterns)
        self._hints = hints.compiled(self._patterns).of

    @cached_property
    def _hints_in_arguments(self) -> Callable[[str], Collection[int]]:
        return hints.compiled((*self._patterns, ENCODED_TEXT_HINT)).of

    def mask(self, text: str, tally: Tally) -> str:
        """It returns the same object if there is nothing to hide."""
        if len(text) > _LIST_OF_RECORDS and (records := self._records) and type(tally) is not Referring:
            members = records.members_in(text)
            if members and (rest := set_aside(text, members, tally)) is not text:
                hinted = self._hints(rest)
                return put_back(self._replaced(rest, hinted, tally) if hinted else rest, members)
        return self._replaced(text, hinted, tally) if (hinted := self._hints(text)) else text

    def mask_without_readers(self, text: str, keys: Collection[str]) -> str | None:
        """Mask the compact JSON of arguments with these keys. The result is None if they must be read or decoded."""
        members = self._records.members_named(*keys) if self._records and len(text) <= _LIST_OF_RECORDS else []
        rest = set_aside(text, members, {}) if members else text
        if self._hints_in_arguments(rest):
            return None
        return text if rest is text else put_back(rest, members)

    def _replaced(self, text: str, hinted: Collection[int], tally: Tally) -> str:
        if isinstance(tally, Budgeted):
            tally.spend(len(text))
        return replaced(text, self._find(text, hinted, 0), tally)

    def _find(self, text: str, hinted: Collection[int], depth: int) -> list[Finding]:
        """All that is to be hidden, in order and without overlaps."""
        if not hinted or not text:
            return []
        if text[0] == "\ufeff":  # A byte-order mark is no part of the first line.
            return list(mapped(self._find(text.lstrip("\ufeff"), hinted, depth), text, 0, BYTE_ORDER_MARK))
        if "\0" in text:
            return self._find_among_nuls(text, depth)
        if not (self._judge and self._records and _NAME_HINT in hinted and _VAULT_HINT not in hinted and is_json(text)):
            return self._read(text, hinted, depth)
        found, rest = judge_plain_members(text, self._judge)
        hinted = hinted if rest is text else self._hints(rest)
        return merged(found + self._read(rest, hinted, depth)) if hinted else found

    def _read(self, text: str, hinted: Collection[int], depth: int) -> list[Finding]:
        mentions = self._mentions(text) if _NAME_HINT in hinted else []
        has_shapes = len(hinted) > 1 + (_NAME_HINT in hinted)
        embedded = embedded_at(text, sorted(mentions + _escapes(text, None if has_shapes else mentions)))
        # A string of one plain word holds no named value, and the shapes can read it where it stands.
        nested = [each for each in embedded if not each.text.isidentifier() or len(each.text) < each.end - each.start]
        found = [finding for each in nested for finding in self._find_within(text, each, depth)]
        links = signed_links(text)
        if self._judge and (mentions or embedded):
            named = readers.named_values(Text(text, mentions, embedded, self._judge, is_json(text)))
            entries = Entries(text)
            judged = [finding for each in named if (finding := self._judge.decide(each, text, entries))]
            found += outside_links(text, links, judged, self._judge.keys) if links else judged
        if has_shapes:
            found += self._by_shape(text, hinted, [*links, *((each.start, each.end) for each in nested)], found)
        return merged(found)

    def _find_among_nuls(self, text: str, depth: int) -> list[Finding]:
        """A NUL between single letters is skipped, so that it cannot hide a value. Any other ends a line.

        A server that reads a UTF-16 file as UTF-8 returns the former, and `env -0` prints the latter.
        """
        spaced = _SEPARATING_NUL.sub("\n", text)
        plain = spaced.replace("\0", "")
        return list(mapped(self._find(plain, self._hints(plain), depth), spaced, 0, NULS))

    def _mentions(self, text: str) -> list[int]:
        """A marker names its kind, and that is no mention."""
        if OPENING in text:
            text = MARKER.sub(_blanks, text)
        return self._names.mentions(text) if self._names else []

    def _find_within(self, text: str, inner: Embedded, depth: int) -> Iterable[Finding]:
        if depth >= MAX_NESTING:
            return [Finding(inner.start, inner.end, "secret")]
        found = self._find(inner.text, self._hints(inner.text), depth + 1)
        return mapped(found, text[inner.start : inner.end], inner.start, inner.escaping) if found else ()

    def _by_shape(self, text: str, hinted: Collection[int], skipped: list[Span], named: list[Finding]) -> list[Finding]:
        """Each shape searches the text with earlier finds blanked out, so `password@host` is not also an address.

        Credentials are looked for inside named values too, since those may be kept or may get a reference.
        """
        vaulted = self._vaulted.find(text) if _VAULT_HINT in hinted else ()
        found = list(fitted_to_json(text, (Finding(start, end, "secret") for start, end in vaulted)))
        shapes = [self._shapes[place] for place in sorted(hinted) if place in self._shapes]
        rest, spans = text, [*skipped, *((each.start, each.end) for each in found)]
        for is_personal in (False, True):
            for shape in (each for each in shapes if (each.kind in PERSONAL_KINDS) == is_personal):
                rest = _blanked(rest, spans)
                spans = list(shape.find(rest))
                found += fitted_to_json(text, (Finding(*span, shape.kind, text[slice(*span)]) for span in spans))
            spans += [(each.start, each.end) for each in named]
        return found


def _escapes(text: str, near: list[int] | None) -> list[int]:
    """Where the text has escapes, which show that it holds another. Those far from any name matter only to shapes."""
    if "\\" not in text and "&" not in text:
        return []
    found = ESCAPE.finditer(text) if near is None else (ESCAPE.search(text, at, at + 32) for at in near)
    return [escape.start() for escape in found if escape]


def _blanks(match: re.Match[str]) -> str:
    return _BLANK * len(match[0])


def _blanked(text: str, spans: list[Span]) -> str:
    edits, done = [], 0
    for start, end in sorted(spans):
        if end > (start := max(start, done)):
            edits.append((start, done := end, _BLANK * (end - start)))
    return edited(text, edits)
