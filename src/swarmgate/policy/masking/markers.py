"""What stands in for a hidden value, and how it is put into text."""

import re
from collections.abc import Iterable
from typing import Any

from swarmgate.policy.masking.syntax import dumps

Tally = dict[str, int]  # kind -> values hidden
Edit = tuple[int, int, str]  # start, end, replacement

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
    "private_key",
    "custom",
)
OPENING = "[REDACTED:"
MARKER = re.compile(r"\[REDACTED:[a-z_]{1,32}(?::\w{1,64})?\]")
_MASKED_KEY = re.compile(r'\[REDACTED:(?:[^"\\\n\[]++|\\.|\[(?!REDACTED:))*+(?="\s*+:)')


def marker(kind: str, tally: Tally) -> str:
    """Every marker is made, and counted, here."""
    tally[kind] = tally.get(kind, 0) + 1
    return f"[REDACTED:{kind}]"


def edited(text: str, edits: Iterable[Edit]) -> str:
    """The edits are in order and do not overlap."""
    pieces: list[str] = []
    done = 0
    for start, end, replacement in edits:
        pieces += (text[done:start], replacement)
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def number_keys(text: str) -> str:
    """Keep JSON keys distinct when masking has made them alike, or a parser would drop all but one."""
    seen: dict[str, int] = {}

    def numbered(key: re.Match[str]) -> str:
        count = seen[key[0]] = seen.get(key[0], 0) + 1
        return key[0] if count == 1 else f"{key[0]} #{count}"

    return _MASKED_KEY.sub(numbered, text)


def find_marker(arguments: Any) -> str | None:
    """A masking marker that stands somewhere in a call's arguments."""
    match = MARKER.search(dumps(arguments))
    return match[0] if match else None


def closing_note(tally: Tally) -> str:
    return (
        f"[The gateway hid these kinds of data: {', '.join(sorted(tally))}. "
        "The real values are unchanged. Do not write a marker back.]"
    )
