"""Keys of shared state as they are written: templates on tools, and patterns in the `state` section."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from swarmgate.config.units import AnyCase, OneOrMany, Section

EACH = "[*]"
Mark = Literal["causal", "immutable", "volatile"]

_MAX_SEGMENTS = 16
_SEGMENT = re.compile(r"((?:\{[^{}]*\}|[^.{}])*)(\.|$)")
_PART = re.compile(r"\{([^{}]*)\}|([^{}]+)")
_STEP = re.compile(r"([^.\[\]|\s]+)((?:\[\*\])*)")


@dataclass(frozen=True)
class Argument:
    """A tool's argument in a key template. `{lines[*].sku}` has the steps `lines`, `[*]` and `sku`."""

    steps: tuple[str, ...]
    is_path: bool = False


Segment = tuple[str | Argument, ...]


@lru_cache(maxsize=4096)
def parse_template(text: str) -> tuple[Segment, ...]:
    """Split a key template into its segments. Raises ValueError, with a message that says what to write instead."""
    segments: list[Segment] = []
    position, more = 0, True
    while more:
        if not (match := _SEGMENT.match(text, position)):
            raise ValueError(f"{text!r} has a {{ or }} without its partner")
        position, more = match.end(), bool(match[2])
        parts = tuple(word or _argument(inner, text) for inner, word in _PART.findall(match[1].strip()))
        if not parts:
            raise ValueError(f"{text!r} has an empty segment; a key reads like price.{{sku}}")
        if parts not in (("*",), ("**",)) and any(isinstance(part, str) and "*" in part for part in parts):
            raise ValueError(f"in {text!r}, * and ** must each be a whole segment")
        if any(isinstance(part, str) and "," in part for part in parts):
            raise ValueError(f'{text!r} has a comma; write several keys as a list, such as ["a.{{id}}", "b.{{id}}"]')
        segments.append(parts)
    if len(segments) > _MAX_SEGMENTS:
        raise ValueError(f"a key has at most {_MAX_SEGMENTS} segments")
    return tuple(segments)


def _argument(inner: str, text: str) -> Argument:
    name, bar, modifier = (part.strip() for part in inner.partition("|"))
    if bar and modifier.lower() != "path":
        raise ValueError(f"in {text!r}, only |path may follow an argument's name")
    steps: list[str] = []
    for step in name.split("."):
        if not (match := _STEP.fullmatch(step.strip())):
            raise ValueError(f"in {text!r}, write an argument as {{sku}}, {{order.id}} or {{lines[*].sku}}")
        steps += [match[1], *[EACH] * match[2].count(EACH)]
    return Argument(tuple(steps), bool(bar))


def arguments_in(text: str) -> list[Argument]:
    return [part for segment in parse_template(text) for part in segment if isinstance(part, Argument)]


def _template(text: str) -> str:
    parse_template(text)
    return text.strip()


def _pattern(text: str) -> str:
    if arguments_in(text):
        raise ValueError(f"{text!r} names an argument, which only a tool's keys can; write * in its place")
    return text.strip()


KeyTemplate = Annotated[str, AfterValidator(_template)]
KeyPattern = Annotated[str, AfterValidator(_pattern)]


class StateRule(Section):
    mark: Annotated[Mark, AnyCase] = "causal"
    """`causal` keys are versioned, an `immutable` one is written once, and `volatile` ones are not tracked."""
    depends_on: Annotated[tuple[KeyPattern, ...], OneOrMany] = ()
    """A write to any of these also changes this key."""


class ToolKeys(Section):
    reads: Annotated[tuple[KeyTemplate, ...], OneOrMany] = ()
    """The keys that the tool's result shows, such as `price.{sku}`."""
    writes: Annotated[tuple[KeyTemplate, ...], OneOrMany] = ()
    """The keys that it changes."""
    needs: Annotated[tuple[KeyTemplate, ...], OneOrMany] = ()
    """Other keys that the agent must have read, and that must not have changed since."""
    blind: bool = False
    """Its write does not depend on the old value, so `writes` need not have been read."""
    complete: bool = False
    """Its wildcard read shows every key under the wildcard, and not a page or a search."""
    error_is_read: bool = False
    """The tool's error counts as a read, as "not found" does before a create."""
    partial: Annotated[tuple[str, ...], OneOrMany] = ()
    """Arguments, such as `head`, with which the result shows only a part. Such a read does not count."""


class Declared(ToolKeys):
    """What a connector says of its own tool, in the tool's `_meta["dev.swarmgate/state"]`."""

    state: dict[KeyPattern, StateRule] = Field(default_factory=dict)
