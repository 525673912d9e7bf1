"""A change and its level, and the rule for anything that a model reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Level(StrEnum):
    COSMETIC = "cosmetic"
    SAFE = "safe"
    RISKY = "risky"
    BREAKING = "breaking"

    def reaches(self, other: "Level") -> bool:
        order = list(Level)
        return order.index(self) >= order.index(other)


class ContractFinding(NamedTuple):
    level: Level
    what: str
    before: Any = None
    after: Any = None


@dataclass(frozen=True)
class ContractChange:
    connector: str
    part: str  # "connector", "instructions", "tool", "prompt", "resource" or "template"
    name: str
    withheld: bool  # whether this change keeps its part from agents
    level: Level
    what: str
    before: Any = None
    after: Any = None


def reworded(what: str, before: Any, after: Any) -> Iterator[ContractFinding]:
    """For text, and for any field whose meaning is not known: it can steer a model."""
    if before == after:
        return
    if all(each is None or isinstance(each, str) for each in (before, after)) and _words(before) == _words(after):
        yield ContractFinding(Level.COSMETIC, f"{what} differs only in white space")
    else:
        how = "is new" if before is None else "was removed" if after is None else "was changed"
        yield ContractFinding(Level.RISKY, f"{what} {how}, which can steer a model or its client", before, after)


def _words(text: str | None) -> list[str]:
    return (text or "").split()
