"""The operator's own names: the paths in `mask.keys` to hide, and those in `mask.keep` to leave visible."""

import re
from collections.abc import Sequence

from swarmgate.config.policy import Mask
from swarmgate.masking.names import LONGEST_NAME, words_of

_SEGMENT = re.compile(r"([^\[\]*]*|\*)(?:\[\*?\])*")

Path = tuple[str, ...]


def _path(setting: str, written: str) -> Path:
    """Arrays are looked through, and a path may start at any depth, so only the keys count."""
    found: list[str] = []
    for segment in written.strip().removeprefix("$.").replace("**", "*").split("."):
        match = _SEGMENT.fullmatch(segment.strip())
        if not match or not segment or (match[1] not in ("", "*") and not words_of(match[1])):
            found = []
            break
        found.append("*" if match[1] == "*" else _joined(match[1]))
    if not (path := ".".join(filter(None, found)).strip("*.")) or "**" in written.strip().lstrip("*"):
        raise ValueError(
            f"{written!r} in `{setting}` is not a key or a path. Write `salary`, `*.salary` or `items[*].salary`: "
            "keys joined by dots, with `*` for one whole key and `[*]` for every item."
        )
    return tuple(path.split("."))


def _with_plurals(name: str) -> list[str]:
    """The name, and each way in which English could put it in the plural."""
    return [name, name + "s", name + "es", *([name[:-1] + "ies"] if name.endswith("y") else [])]


def _joined(name: str) -> str:
    return "".join(words_of(name[-LONGEST_NAME:]))


def _ends_with(names: Sequence[str], path: Path) -> bool:
    last = names[-len(path) :]
    return len(last) == len(path) and all(step in ("*", _joined(name)) for step, name in zip(path, last, strict=True))


class Keys:
    """Each method takes the names that lead to a value, with the value's own name last."""

    def __init__(self, rules: Mask) -> None:
        hidden = [_path("keys", each) for each in rules.keys]
        self._hidden = [(*path[:-1], last) for path in hidden for last in _with_plurals(path[-1])]
        self._kept = [_path("keep", each) for each in rules.keep]
        self._single = {path[0] for path in self._hidden if len(path) == 1}
        self._last = {path[-1] for path in (*self._hidden, *self._kept)}
        self._last_of_longer = {path[-1] for path in (*self._hidden, *self._kept) if len(path) > 1}
        self.depend_on_context = bool(self._kept or self._last_of_longer)
        written = (re.findall(r"[^.\[\]]*\w[^.\[\]]*", each)[-1] for each in (*rules.keys, *rules.keep))
        letters = {re.sub(r"[\W_]", "", each).lower() for each in written}
        letters |= {each[:-1] + "ies" for each in letters if each.endswith("y")}  # The search adds the other plurals.
        self.phrases = tuple(sorted(map(" ".join, letters)))

    def hides(self, names: Sequence[str]) -> bool:
        """A single name in `keys` matches a whole name or its last words, also in the plural."""
        if not self._hidden:
            return False
        words = words_of(names[-1][-LONGEST_NAME:])
        endings = ("".join(words[start:]) for start in range(len(words)))
        return not self._single.isdisjoint(endings) or any(_ends_with(names, path) for path in self._hidden)

    def keeps(self, names: Sequence[str]) -> bool:
        return any(_ends_with(names, path) for path in self._kept)

    def mentions(self, name: str) -> bool:
        """Whether some rule could apply to a value of this name."""
        return bool(self._last) and (_joined(name) in self._last or self.hides([name]))

    def needs_parents(self, name: str) -> bool:
        return bool(self._last_of_longer) and _joined(name) in self._last_of_longer
