"""Values that no agent has a reason to send: canaries, and the secrets in the vault that are not weak."""

import re
from collections.abc import Collection
from typing import Any

from swarmgate.masking import hints
from swarmgate.masking.encoded import unwrapped
from swarmgate.masking.syntax import dumps
from swarmgate.masking.vaulted import forms_of, hint_for
from swarmgate.masking.weak import is_weak

_LOGIN = re.compile(r"[^:@]*:([^:@]*)@")  # `init` stores a URL's short password in this form, with its user.
_WRAPPED_BASE64 = r"[\w+/-]{32}\\[rn]"  # A line break may fall inside the encoded value, and hide it from its hint.


def _occurs_in_honest_text(secret: str) -> bool:
    login = _LOGIN.fullmatch(secret)
    return is_weak(login[1] if login else secret)


class Tripwire:
    def __init__(self, canaries: Collection[str], secrets: Collection[str]) -> None:
        self._kinds = {
            form: "secret" for each in secrets if not _occurs_in_honest_text(each) for form in forms_of(each)
        }
        self._kinds |= {form: "canary" for each in canaries for form in forms_of(each)}
        self._may_hold = hints.compiled((hint_for(self._kinds), _WRAPPED_BASE64)).of if self._kinds else None

    def tripped_by(self, sent: Any) -> str | None:
        """`canary` or `secret`, if one stands anywhere in this JSON value, even URL-encoded or in base64."""
        if self._may_hold and self._may_hold(text := dumps(sent)):
            hinted = self._may_hold(text)
            text += unwrapped(text) if 1 in hinted else ""
            if 0 in self._may_hold(text):
                return next((kind for form, kind in self._kinds.items() if form in text), None)
        return None
