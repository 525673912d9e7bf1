"""Finds the entries of a store, such as `{"key": "a8Kd93jf", "value": 7}`, whose `key` is a name and no credential.

The order of an object's members means nothing, and other members may stand between the two. The text may be JSON or a
Python literal, and may be cut short or stand among other text. An object that shows itself to describe a credential is
no entry, and neither are members that merely stand in one text, as the lines of a search do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

_VALUE_MEMBER = re.compile(r"""alue(?<=["'][Vv]alue)["']\s*+:""")
# Listings of API keys have such members, as in `"scopes": […]` or `"type": "api_key"`.
_OF_A_CREDENTIAL = (
    r"""["'](?i:(?:secret|scopes|acl|permissions|revoked(?:_?at)?|last_?used(?:_?at)?)["']\s*+:"""
    r"""|(?:type|object|kind)["']\s*+:\s*+["'][\w.-]{0,32}?(?:api|access|secret|license)[_-]?(?:key|token)["'])"""
)
_TOKEN = re.compile(
    r"""(?P<key>["'](?i:key)["']\s*+:\s*+[bu]?(?=["']))|(?P<value>["'][Vv]alue["']\s*+:)|(?P<open>\{)|(?P<close>\})"""
    rf"|(?P<credential>{_OF_A_CREDENTIAL})"
    # Strings are passed over, since they may hold braces. An apostrophe in a word starts none.
    r"""|"(?:[^"\\\n]++|\\.)*+"?|(?<!\w)[bu]?'(?:[^'\\\n]++|\\.)*+'?"""
)


def may_hold_entries(text: str) -> bool:
    return _VALUE_MEMBER.search(text) is not None


@dataclass(slots=True)
class _Object:
    keys: list[int] = field(default_factory=list)
    has_value: bool = False
    is_credential: bool = False

    def is_entry(self) -> bool:
        return self.has_value and len(self.keys) == 1 and not self.is_credential


class Entries:
    """The entries in one text. It is read at most once, and only when a `key` in it would be hidden."""

    def __init__(self, text: str) -> None:
        self._text = text

    def has_key_at(self, start: int) -> bool:
        """Whether the string whose text starts here is the `key` of an object that also has a `value`."""
        return start in self._keys

    @cached_property
    def _keys(self) -> set[int]:
        objects = self._objects() if may_hold_entries(self._text) else ()
        return {each.keys[0] for each in objects if each.is_entry()}

    def _objects(self) -> Iterator[_Object]:
        open_objects = [_Object()]  # The text may start inside an object.
        for token in _TOKEN.finditer(self._text):
            if token.lastgroup == "key":
                open_objects[-1].keys.append(token.end() + 1)
            elif token.lastgroup == "value":
                open_objects[-1].has_value = True
            elif token.lastgroup == "credential":
                open_objects[-1].is_credential = True
            elif token.lastgroup == "open":
                open_objects.append(_Object())
            elif token.lastgroup == "close":
                yield open_objects.pop()
                open_objects = open_objects or [_Object()]
        yield from open_objects[1:]  # No brace shows that the members of the first belong together.
