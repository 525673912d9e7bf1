"""The one judge, which decides from a name and its value together whether to hide the value, and as which kind.

The first of these rules that fits decides:

1. Any value under a name in the operator's `keys` is hidden, and so is a weak vault secret under a credential's name.
2. A schema, a type name or a whole reference is not a value. In code, neither is a call or a variable.
3. In data, anything else under a credential's full name is hidden.
4. A name with innocent meanings needs a value that looks like a credential.
5. A personal kind needs a value that can be one.
6. In prose and logs, the rest of a sentence is not a value.

This module finds the name that governs a value and applies the first rule. The others are in `credentials`
and `personal`.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from swarmgate.config.policy import Mask
from swarmgate.masking.entries import Entries
from swarmgate.masking.findings import KEEP, Finding
from swarmgate.masking.judge import credentials, personal
from swarmgate.masking.judge.keys import Keys
from swarmgate.masking.markers import MARKER
from swarmgate.masking.names import CREDENTIAL_KINDS, Form, Name, name_of, singular_words
from swarmgate.masking.readers.text import NamedValue, Place, Span

CUSTOM = "custom"
VAULTED = "secret"

# A member with one of these as its last word describes the thing that holds it, so it does not inherit its name.
_DESCRIBES = frozenset(
    singular_words(
        "type kind format pattern title description summary label placeholder hint help message error example enum "
        "name id uid ref url uri href path file provider source scope status state mode method algorithm version "
        "created updated modified expires expiry expiration exp at time timestamp ttl in issuer audience owner user "
        "username login host port domain endpoint role arn namespace count length size min max minimum maximum "
        "properties items of schema class style xmlns lang encoding balance amount currency price country brand model "
        "bank last subject body integrity resolved license tag group environment visibility prefix scheme flows "
        "metadata annotations header location selector rule icon color comment by from key region required date "
        "documentation doc shape code input output"
    )
)
# An object under the name of an operation or of a route describes it, and holds no value of that kind.
_OPERATION = re.compile(r"(?:[Cc]reate|[Pp]ut|[Uu]pdate|[Rr]otate|[Gg]enerate|[Rr]evoke|[Ss]et)[A-Z]|/.*\{|/v\d")
# These match only values that are hidden whole wherever they stand in JSON, and never an escape or a quote.
_CERTAIN = {
    Form.EMAIL: r"[\w.+-]{1,60}+@[\w.-]{1,60}+",
    Form.PHONE: r"(?:\+\d|\(\d\d\d\)|\d\d\d-)[\d -]{7,18}+",
    Form.DATE: r"\d{4}-\d\d-\d\d",
    Form.ANY: r"[A-Za-z]{0,9}+\d[A-Za-z0-9+/=]{11,}+",
    Form.RANDOM: r"(?=[A-Za-z]*+\d++[A-Za-z]++\d)[A-Za-z0-9]{12,512}+",
}
_LONGEST_LOOKED_UP = 512  # A longer text is no name, and must not fill the caches.


class _Meaning(NamedTuple):
    """What the names that lead to a value say, before the value is looked at."""

    name: Name | None
    is_inherited: bool
    is_custom: bool
    is_kept: bool


class Judge:
    def __init__(self, rules: Mask, reveal: Collection[str], is_weak_secret: Callable[[str], bool] | None) -> None:
        self._mode, self._reveal, self._is_weak_secret = rules.mode, reveal, is_weak_secret
        self.keys = Keys(rules)
        self.reads_personal_names = rules.mode == "all"
        self._meaning = lru_cache(4096)(self._meaning_of)
        self._is_known_name = lru_cache(4096)(self._is_name)
        self.needs_parents: Callable[[str], bool] = lru_cache(4096)(self.keys.needs_parents)

    def is_name(self, written: str) -> bool:
        """Whether some value under this name could be hidden or kept."""
        return len(written) <= _LONGEST_LOOKED_UP and self._is_known_name(written)

    def _name_of(self, written: str) -> Name | None:
        name = name_of(written)
        return name if name and (self._mode == "all" or name.kind in CREDENTIAL_KINDS) else None

    def _is_name(self, written: str) -> bool:
        return self._name_of(written) is not None or (self._mode != "off" and self.keys.mentions(written))

    def _meaning_of(self, names: tuple[str, ...]) -> _Meaning:
        """A list or an object passes its name on to what it holds, until a name that only describes it."""
        paths = [names[:end] for end in range(len(names), 0, -1)] if self._mode != "off" else []
        is_kept = any(map(self.keys.keeps, paths))
        is_custom = any(self.keys.hides(path) and not self.keys.keeps(path) for path in paths)
        for depth, written in enumerate(reversed(names)):
            if paths and self.keys.keeps(paths[depth]):
                break
            if depth and _OPERATION.match(written):
                break
            if name := self._name_of(written):
                holder = self._name_of(names[-2]) if depth == 0 and len(names) > 1 else None
                if name.form is Form.RANDOM and holder and holder.form is Form.ANY:  # As in `api_keys: [{key: …}]`.
                    name = holder._replace(form=Form.TOKEN)
                return _Meaning(name, depth > 0, is_custom, is_kept)
            if not written or "".join(singular_words(written)[-1:]) in _DESCRIBES or written.startswith("x-"):
                break
        return _Meaning(None, False, is_custom, is_kept)

    def certain_kind(self, key: str) -> tuple[str, str] | None:
        """The kind of a JSON member, and a pattern for values of it that `decide` would hide whole.

        Only the `key` of an entry depends on the members around it, and the caller must allow for that.
        """
        name, _, is_custom, is_kept = self._meaning((key,))
        kind = name.kind if name else CUSTOM
        if is_kept or kind in self._reveal or self._mode == "off":
            return None
        if is_custom:
            return kind, r'\w[^"\\\n]*+'
        pattern = _CERTAIN.get(name.form) if name and not key.lower().endswith(("cookie", "cookies")) else None
        return (kind, pattern) if pattern else None

    def decide(self, found: NamedValue, text: str, entries: Entries) -> Finding | None:
        """What to hide of a value that was found in `text`, which has these `entries`."""
        meaning = self._meaning(found.names)
        kind, span = self._verdict(found, meaning, text, entries)
        if span is None:
            return Finding(found.start, found.end, KEEP) if meaning.is_kept else None
        value = found.value[span[0] : span[1]]
        if self._is_weak_secret and self._is_weak_secret(value):
            value = ""  # A vault secret never has a reference.
        if span == (0, len(found.value)):
            return Finding(found.start, found.end, kind, value, '"' if found.is_bare_json else "")
        return Finding(found.start + span[0], found.start + span[1], kind, value)

    def _verdict(self, found: NamedValue, meaning: _Meaning, text: str, entries: Entries) -> tuple[str, Span | None]:
        name = meaning.name
        kind = name.kind if name else CUSTOM
        if meaning.is_custom and kind not in self._reveal:
            is_value = found.is_container or not (_is_empty(found) or found.place is Place.NEARBY)
            return kind, (0, len(found.value)) if is_value else None
        if name is None or found.is_container:
            return kind, None
        if kind in CREDENTIAL_KINDS and (span := self._weak_secret(found)):
            return VAULTED, span
        if self._mode == "off" or kind in self._reveal or (meaning.is_kept and kind not in CREDENTIAL_KINDS):
            return kind, None
        if name.form in personal.PATTERNS:
            return kind, personal.span_to_hide(found, name.form, meaning.is_inherited, found.end == len(text))
        span = credentials.span_to_hide(found, name, meaning.is_inherited)
        return kind, None if span and credentials.is_cleared_by_neighbours(found, name, text, entries) else span

    def _weak_secret(self, found: NamedValue) -> Span | None:
        if self._is_weak_secret is None or (found.place is Place.CODE and not found.is_delimited):
            return None
        if self._is_weak_secret(found.value):
            return 0, len(found.value)
        word = None if found.is_delimited or found.place is Place.NEARBY else credentials.FIRST_WORD.match(found.value)
        return word.span() if word and self._is_weak_secret(word[0]) else None


def _is_empty(found: NamedValue) -> bool:
    value = found.value
    return not value.strip() or (value in ("null", "None") and not found.is_delimited) or bool(MARKER.fullmatch(value))
