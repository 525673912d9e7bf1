"""Values that no agent has a reason to send: canaries, and the secrets in the vault."""

from collections.abc import Collection
from typing import Any

from swarmgate.masking import hints
from swarmgate.masking.syntax import dumps
from swarmgate.masking.vaulted import forms_of, hint_for

_SHORTEST_WORD = 12  # a shorter secret of letters alone, such as "postgres", also occurs in honest text


class Tripwire:
    def __init__(self, canaries: Collection[str], secrets: Collection[str]) -> None:
        words = {each for each in secrets if each.isalpha() and len(each) < _SHORTEST_WORD}
        self._kinds = {form: "secret" for each in secrets if each not in words for form in forms_of(each)}
        self._kinds |= {dumps(word): "secret" for word in words}  # with its quotes: only as a whole value
        self._kinds |= {form: "canary" for each in canaries for form in forms_of(each)}
        self._may_hold = hints.compiled((hint_for(self._kinds),)).of if self._kinds else None

    def tripped_by(self, sent: Any) -> str | None:
        """`canary` or `secret`, if one stands anywhere in this JSON value, even URL-encoded or in base64."""
        if self._may_hold and self._may_hold(text := dumps(sent)):
            return next((kind for form, kind in self._kinds.items() if form in text), None)
        return None
