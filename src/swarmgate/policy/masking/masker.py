"""One set of masking rules, applied to text, JSON and MCP messages."""

import re
from collections.abc import Collection
from typing import Any

from swarmgate.config.policy import Mask
from swarmgate.protocol.jsonrpc import Json, encode

Tally = dict[str, int]  # kind -> values hidden

KINDS = ("email",)
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+")
_MARKER = re.compile(rb"\[REDACTED:[a-z_]+[\]:]")


class Masker:
    """No method changes its argument. Each returns the same object if there is nothing to hide."""

    def __init__(self, rules: Mask, secrets: Collection[str] = (), reveal: Collection[str] = ()) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._emails = rules.mode == "all" and "email" not in reveal

    def text(self, text: str, tally: Tally) -> str:
        for secret in self._secrets:
            if count := text.count(secret):
                text = text.replace(secret, "[REDACTED:secret]")
                tally["secret"] = tally.get("secret", 0) + count
        if self._emails:
            text, count = _EMAIL.subn("[REDACTED:email]", text)
            if count:
                tally["email"] = tally.get("email", 0) + count
        return text

    def data(self, value: Any, tally: Tally) -> Any:
        """Any JSON value, such as a call's arguments."""
        if isinstance(value, str):
            return self.text(value, tally)
        if isinstance(value, list):
            return [self.data(item, tally) for item in value]
        if isinstance(value, dict):
            return {key: self.data(item, tally) for key, item in value.items()}
        return value

    def message(self, method: str, body: Json, tally: Tally) -> Json:
        """The result of the request `method`, or the params of the notification or input request `method`."""
        masked: Json = self.data(body, tally)
        return masked

    def definition(self, entry: Json, tally: Tally) -> Json:
        """A tool, prompt or template in a listing. Only secrets are hidden, and keys mean nothing."""
        masked: Json = Masker(Mask(mode="secrets"), self._secrets).data(entry, tally)
        return masked


def find_marker(arguments: Any) -> str | None:
    """A masking marker that stands somewhere in a call's arguments."""
    match = _MARKER.search(encode(arguments))
    return match[0].decode() if match else None


def closing_note(tally: Tally) -> str:
    return f"[The gateway hid these kinds of data: {', '.join(sorted(tally))}. Do not write a marker back.]"
