"""Hides people's tokens in what their upstream sends, at a cost that does not grow with the number of people."""

from collections.abc import Callable
from typing import Any

from swarmgate.auth.oauth.source import HIDDEN
from swarmgate.connectors.base import Answers, Caller
from swarmgate.masking.syntax import dumps, loads
from swarmgate.protocol.jsonrpc import Json

Hide = Callable[[str], str]

_SEPARATORS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))


def _words(text: str) -> list[bytes]:
    return text.encode(errors="replace").translate(_SEPARATORS).split()


class TokenIndex:
    """Finds anyone's current tokens in a text, by looking its words up. Each token is filed under one of its words."""

    def __init__(self) -> None:
        self._by_word: dict[bytes, set[str]] = {}
        self._by_person: dict[str, list[tuple[bytes, str]]] = {}

    def replace(self, person: str, tokens: list[str]) -> None:
        for word, token in self._by_person.pop(person, ()):
            self._by_word.get(word, set()).discard(token)
            if not self._by_word.get(word):
                self._by_word.pop(word, None)
        for token in tokens:
            word = max(_words(token)[-2:], key=len, default=b"")  # JWTs begin alike, so their ends tell them apart.
            self._by_word.setdefault(word, set()).add(token)
            self._by_person.setdefault(person, []).append((word, token))

    def hide(self, text: str) -> str:
        for word in self._by_word.keys() & _words(text):
            for token in tuple(self._by_word.get(word, ())):
                text = text.replace(token, HIDDEN)
        return text


def hidden_in(value: Any, hide: Hide) -> Any:
    """Apply `hide` to the text of a JSON value."""
    return value if (hidden := hide(text := dumps([value]))) == text else loads(hidden)[0]


class HidingCaller:
    """Stands in for a `Caller`, and hides tokens in whatever the upstream tells or asks it."""

    def __init__(self, caller: Caller, hide: Hide) -> None:
        self._caller, self._hide = caller, hide
        self.sending, self.make_room = caller.sending, caller.make_room  # Every call uses these two.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._caller, name)

    def notify(self, method: str, params: Json) -> None:
        self._caller.notify(method, hidden_in(params, self._hide))

    async def ask(self, requests: dict[str, Json]) -> Answers:
        return await self._caller.ask(hidden_in(requests, self._hide))

    async def mask_error(self, text: str) -> str:
        return await self._caller.mask_error(self._hide(text))
