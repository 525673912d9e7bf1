"""The kinds of data that are masked: those that are built in, and those that `mask.patterns` adds."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, BeforeValidator

KINDS = (
    "email",
    "password",
    "secret",
    "credit_card",
    "ssn",
    "phone",
    "api_key",
    "token",
    "date_of_birth",
    "bank_account",
    "iban",
    "passport",
    "driving_licence",
    "private_key",
    "custom",
)

_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
# This matches each piece of an RE2 pattern in which `^`, `$` or `b` is no operator, or else one character.
_PATTERN_PIECE = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pP]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\]|.", re.DOTALL
)


def _folded(kind: str) -> str:
    return kind.strip().lower().replace("-", "_")


Kind = Annotated[str, AfterValidator(_folded)]
"""A kind as a setting names it. Which kinds exist depends on the whole file, so `Config` checks that."""


def unknown_kind(kinds: Collection[str]) -> str:
    """Return the message for a name that is not among `kinds`."""
    return f"is not a kind of masked data. The kinds are: {', '.join(kinds)}"


def _new_kind(kind: str) -> str:
    if not _NAME.fullmatch(folded := _folded(kind)):
        raise ValueError("a kind's name is up to 32 letters, digits and _, and starts with a letter")
    return folded


def without_boundaries(pattern: str) -> str:
    """The pattern without its tests for a word boundary, so that it matches the same wherever it starts."""
    return "".join("(?:)" if piece in (r"\b", r"\B") else piece for piece in _PATTERN_PIECE.findall(pattern))


def checked_pattern(pattern: str) -> str:
    """Returns the pattern, or raises `ValueError` if it cannot be used to find values in a text."""
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern.encode("utf-8", "surrogatepass"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern `{pattern}` is not valid RE2: {cause}") from None
    pieces = set(_PATTERN_PIECE.findall(pattern))
    if pieces & {"^", "$", r"\A", r"\z"}:
        raise ValueError(
            f"the pattern `{pattern}` has an anchor, but it is searched for anywhere in a text; "
            r"write \b for the edge of a word, or \$ for a dollar sign"
        )
    if r"\C" in pieces:
        raise ValueError(rf"the pattern `{pattern}` has \C, which can match half of a character; write . instead")
    if "\b" in pieces:
        raise ValueError(rf"the pattern {pattern!r} has a backspace, as \b is in double quotes; use single quotes")
    if re2.fullmatch(without_boundaries(pattern).encode("utf-8", "surrogatepass"), b""):
        raise ValueError(f"the pattern `{pattern}` matches the empty string; write + in place of *, for example")
    return pattern


def _checked_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise ValueError("lists no pattern")
    return tuple(map(checked_pattern, patterns))


def _as_list(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        raise ValueError("must be a pattern in quotes, such as 'EMP-[0-9]{6}', or a list of them")
    return [value] if isinstance(value, str) else value


class _HashablePatterns(dict[str, tuple[str, ...]]):
    """Patterns by kind. They must be hashable, because maskers are cached by their rules."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Patterns = Annotated[
    dict[
        Annotated[str, AfterValidator(_new_kind)],
        Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_checked_patterns)],
    ],
    AfterValidator(lambda patterns: _HashablePatterns(patterns)),
]


def joined(base: Mapping[str, tuple[str, ...]], added: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Merge two sets of patterns. A kind that is in both keeps the patterns of both."""
    return {kind: tuple(dict.fromkeys(base.get(kind, ()) + added.get(kind, ()))) for kind in (*base, *added)}
