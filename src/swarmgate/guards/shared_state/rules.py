"""From the declared keys and marks to what one call must read, hold, check and change. No I/O but resolving paths."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.state import Mark, StateRule, ToolKeys
from swarmgate.guards.shared_state.keys import Key, covers, is_concrete, overlaps
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.templates import Filled, Template
from swarmgate.protocol.jsonrpc import Json


class KeyAccess:
    """One tool's keys, compiled."""

    def __init__(self, keys: ToolKeys, root: Path, marks: Mapping[str, StateRule]) -> None:
        self.marks = marks  # The tool's connector declares these with it.
        self.declared = keys
        self.reads = [Template(text, root) for text in keys.reads]
        self.writes = [Template(text, root) for text in keys.writes]
        self.needs = [Template(text, root) for text in keys.needs]
        self.is_free = not keys.needs and (keys.blind or not keys.writes)  # It can be called with nothing read.
        self.has_paths = any(each.has_path for each in (*self.reads, *self.writes, *self.needs))


def access_of(tool: CatalogueEntry) -> KeyAccess | None:
    """A tool's keys, if it has any."""
    return tool.state.get(KeyAccess)


@dataclass(slots=True)
class KeyPlan:
    reads: list[Key] = field(default_factory=list)
    writes: list[Key] = field(default_factory=list)  # These are locked exclusively.
    shared: list[Key] = field(default_factory=list)
    checked: Filled = field(default_factory=dict)  # These must have been read, and not have changed since.
    changes: list[Key] = field(default_factory=list)
    immutable: list[Key] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return bool(self.writes or self.shared)


class KeyRules:
    def __init__(self, rules: Iterable[tuple[str, StateRule]], read_templates: Iterable[str]) -> None:
        """Where several rules give a key a mark, the narrowest wins, and among equals the later."""
        self._marks: list[tuple[Key, Mark]] = []
        self._edges: list[tuple[Key, Key]] = []  # Each pair is a key and one that it depends on.
        for text, rule in rules:
            pattern = Template(text).pattern
            if "mark" in rule.model_fields_set:
                self._marks.append((pattern, rule.mark))
            self._edges += [(pattern, Template(source).pattern) for source in rule.depends_on]
        self._reversed = [(source, pattern) for pattern, source in self._edges]
        self._read: KeyIndex[None] = KeyIndex()
        for text in read_templates:
            self._read.put(Template(text).pattern, None)

    def mark(self, key: Key) -> Mark:
        best: tuple[Key, Mark] | None = None
        for pattern, mark in self._marks:
            if covers(pattern, key) and (best is None or pattern == best[0] or not covers(pattern, best[0])):
                best = pattern, mark
        if best is None:
            return "causal"
        if not is_concrete(key):  # It may stand for a key that a narrower rule marks otherwise.
            for pattern, mark in self._marks:
                if mark != best[1] and overlaps(pattern, key) and not covers(pattern, key):
                    return "causal"
        return best[1]

    def is_read(self, key: Key) -> bool:
        return bool(self._read.overlapping(key))

    def plan(self, access: KeyAccess, arguments: Json, limit: int) -> KeyPlan:
        """Raises `TooManyKeys`."""
        plan = KeyPlan(list(self._tracked(access.reads, arguments, limit)))
        if not access.writes and not access.needs:
            return plan
        writes, needs = self._tracked(access.writes, arguments, limit), self._tracked(access.needs, arguments, limit)
        plan.writes = list(writes)
        plan.shared = [*needs, *_reachable([*writes, *needs], self._edges)]
        plan.changes = [*writes, *_reachable(plan.writes, self._reversed)]
        plan.checked = needs
        for key, values in writes.items():
            mark = self.mark(key)
            if mark == "immutable" and is_concrete(key):
                plan.immutable.append(key)
            elif mark == "causal" and not access.declared.blind and self.is_read(key):
                plan.checked[key] = values
        return plan

    def _tracked(self, templates: Sequence[Template], arguments: Json, limit: int) -> Filled:
        filled: Filled = {}
        for template in templates:
            template.fill(arguments, filled, limit)
        return (
            {key: values for key, values in filled.items() if self.mark(key) != "volatile"} if self._marks else filled
        )

    def cycles(self) -> list[Key]:
        """The keys that depend, in the end, on themselves."""
        patterns = dict.fromkeys(pattern for pattern, _ in self._edges)
        return [key for key in patterns if any(overlaps(key, source) for source in _reachable([key], self._edges))]


def _reachable(start: Sequence[Key], edges: Sequence[tuple[Key, Key]]) -> list[Key]:
    found: dict[Key, None] = {}
    frontier = start if edges else ()
    while frontier:
        step = (to for at, to in edges if to not in found and any(overlaps(at, key) for key in frontier))
        frontier = list(dict.fromkeys(step))
        found |= dict.fromkeys(frontier)
    return list(found)


def arguments_to_read(template: Template, key: Key, values: Sequence[object]) -> Mapping[str, object]:
    """The arguments that make a reading tool's template give `key`, as far as they can be told."""
    arguments: dict[str, object] = {}
    if len(template.segments) != len(key):
        return arguments
    for parts, value in zip(template.segments, values, strict=True):
        if value is not None and len(parts) == 1 and not isinstance(parts[0], str):
            for step in reversed(parts[0].steps[1:]):
                value = [value] if step == "[*]" else {step: value}
            arguments[parts[0].steps[0]] = value
    return arguments
