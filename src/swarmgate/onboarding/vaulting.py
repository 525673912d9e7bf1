"""Finding the credentials in a connector's settings, and putting references in their place."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote, unquote_plus

from swarmgate.access.credentials import MIN_LENGTH
from swarmgate.config.policy import Mask
from swarmgate.config.references import references
from swarmgate.onboarding.variables import literal
from swarmgate.policy.masking import Masker, Tally
from swarmgate.protocol.jsonrpc import Json

# A vault secret is masked wherever it appears, so an ordinary value must not become one: see SORT_KEY and TOKEN_URL.
_CREDENTIAL = re.compile(
    r"(?i)(?:(?:^|[^a-z])(?:key|pat|pass|pwd|auth|bearer|credentials?)|(?:api|access|secret|private)key"
    r"|token|secret|passw(?:or)?d|passphrase|authorization|auth.header|cookie|webhook(?:.url)?)[\d_]*$"
)
_ORDINARY = re.compile(r"(?i)(?:sort|primary|partition|cache|public|project|space|team|issue).?key$|^pwd$")
_KINDS = {"password", "secret", "api_key", "token", "private_key"}
_SCHEME = re.compile(r"(?i)(?:(?:bearer|basic|token) +)?")
_PLACEHOLDER = re.compile(r"\$\{\w+\}")  # one that the server fills in itself
_ASSIGNMENT = re.compile(r"([\w.-]+)(=|: *(?!//))(.*)", re.DOTALL)
_IN_URL = re.compile(r"(?<=[?&])([\w.-]+)=([^&#]+)|(?<=://)([^/:@]*):([^/@]+)(?=@)")

Keep = Callable[[str, str], str]  # given a name to go by and a value, returns the secret's name


class Vaulting:
    def __init__(self, keep: Keep, notes: list[str]) -> None:
        self._keep = keep
        self._notes = notes
        self._masker = Masker(Mask())

    def settings(self, settings: Json) -> Json:
        changed = dict(settings)
        for key in settings.keys() & {"env", "headers"}:
            changed[key] = {name: self._value(name, text) for name, text in settings[key].items()}
        if args := settings.get("args"):
            changed["args"] = [self._argument(before, text) for before, text in zip(["", *args], args, strict=False)]
        if url := settings.get("url"):
            url = _IN_URL.sub(self._in_url, url)
            changed["url"] = self._value("url", url)
        return changed

    def _argument(self, before: str, text: str) -> str:
        option = before.lstrip("-") if re.fullmatch(r"-[\w-]+", before) and not text.startswith("-") else ""
        if not _names_credential(option) and (pair := _ASSIGNMENT.fullmatch(text)) and _names_credential(pair[1]):
            return pair[1] + pair[2] + self._value(pair[1].lstrip("-"), pair[3])
        return self._value(option or "argument", text)

    def _in_url(self, match: re.Match[str]) -> str:
        """The gateway percent-encodes these places again."""
        if "${" in match[0] or (match[1] and not _names_credential(match[1])):
            return match[0]
        value = unquote_plus(match[2]) if match[1] else unquote(match[4])
        if len(value) < MIN_LENGTH:
            return match[0]
        start = f"{match[1]}=" if match[1] else f"{match[3]}:"
        return start + self._reference(match[1] or "password", value)

    def _value(self, name: str, text: str) -> str:
        if references(text):
            if self._holds_credential(" ".join(word for word in text.split() if "${" not in word)):
                self._notes.append(f"{name} mixes a credential with a variable, so it stays in the file")
            return text
        value = text.replace("$${", "${")
        named = _names_credential(name) and value.lower() not in ("", "true", "false") and not _is_path(value)
        if not named and not self._holds_credential(value):
            return text
        scheme = found[0] if (found := _SCHEME.match(value)) else ""
        if _PLACEHOLDER.fullmatch(value, len(scheme)):
            return text
        if len(value) - len(scheme) < MIN_LENGTH:
            self._notes.append(f"{name} is too short for the vault, so it stays in the file")
            return text
        return literal(scheme) + self._reference(name, value[len(scheme) :])

    def _holds_credential(self, text: str) -> bool:
        found: Tally = {}
        self._masker.text(text, found)
        return not _KINDS.isdisjoint(found)

    def _reference(self, name: str, value: str) -> str:
        return f"${{secret:{self._keep(name, value)}}}"


def _names_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name[-100:])) and not _ORDINARY.search(name) and not name.startswith("no-")


def _is_path(value: str) -> bool:
    """A key in base64 can start with a slash too."""
    return value.startswith(("~/", "./", "../")) or (value.startswith("/") and ("." in value or os.path.exists(value)))
