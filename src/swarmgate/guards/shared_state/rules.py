"""Works out from the declared keys and marks what one call must read, hold, check and change.

Its only I/O is to resolve paths.
"""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, field

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.state import Mark, StateRule, ToolKeys
from swarmgate.guards.shared_state.keys import Key, covers, is_concrete, show
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.templates import Filled, Spelling, Template
from swarmgate.protocol.jsonrpc import Json

V = TypeVar("V")

_MOST_CYCLES = 20


class KeyAccess:
    """One tool's keys, compiled."""

    def __init__(
        self, keys: ToolKeys, root: Path, marks: Mapping[str, StateRule], takes_receipts: bool = False
    ) -> None:
        self.takes_receipts = takes_receipts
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


class KeyPlan(Struct):
    """What one call does with which keys."""

    reads: list[Key] = field(default_factory=list)
    writes: list[Key] = field(default_factory=list)  # These are locked exclusively.
    shared: list[Key] = field(default_factory=list)
    checked: Filled = field(default_factory=dict)  # These must have been read, and not have changed since.
    changes: list[Key] = field(default_factory=list)
    immutable: list[Key] = field(default_factory=list)
    spellings: dict[Key, Spelling] = field(default_factory=dict)

    def spell(self, key: Key) -> str:
        return self.spellings[key].text if key in self.spellings else show(key)

    @property
    def holds(self) -> bool:
        return bool(self.writes or self.shared)


class KeyRules:
    def __init__(self, rules: Iterable[tuple[str, StateRule]], read_templates: Iterable[str]) -> None:
        """Where several rules give a key a mark, the narrowest wins, and among equals the later."""
        marks: list[tuple[Key, tuple[int, Key, Mark]]] = []
        edges: list[tuple[Key, Key]] = []  # Each pair is a key and one that it depends on.
        for order, (text, rule) in enumerate(rules):
            pattern = Template(text).pattern
            if "mark" in rule.model_fields_set:
                marks.append((pattern, (order, pattern, rule.mark)))
            edges += [(pattern, Template(source).pattern) for source in rule.depends_on]
        self._marks, self._sources = index_of(marks), index_of(edges)
        self._dependents = index_of((source, pattern) for pattern, source in edges)
        self._read: KeyIndex[None] = KeyIndex()
        for text in read_templates:
            self._read.put(Template(text).pattern, None)

    def mark(self, key: Key) -> Mark:
        if not self._marks.values:
            return "causal"
        best: tuple[Key, Mark] | None = None
        marks = sorted(look_up(self._marks, key))
        for _, pattern, mark in marks:
            if covers(pattern, key) and (best is None or pattern == best[0] or not covers(pattern, best[0])):
                best = pattern, mark
        if best is None:
            return "causal"
        if not is_concrete(key):  # It may stand for a key that a narrower rule marks otherwise.
            for _, pattern, mark in marks:
                if mark != best[1] and not covers(pattern, key):
                    return "causal"
        return best[1]

    def is_read(self, key: Key) -> bool:
        return bool(self._read.overlapping(key))

    def plan(self, access: KeyAccess, arguments: Json, limit: int, root: Path | None = None) -> KeyPlan:
        """Raises `TooManyKeys`. `root` takes the place of the connector's own."""
        plan = KeyPlan()

        def tracked(templates: Sequence[Template]) -> Filled:
            filled: Filled = {}
            for template in templates:
                template.fill(arguments, filled, limit, plan.spellings, root)
            if not self._marks.values:
                return filled
            return {key: values for key, values in filled.items() if self.mark(key) != "volatile"}

        partial = access.declared.partial
        if access.reads and not (partial and any(arguments.get(name) is not None for name in partial)):
            plan.reads = list(tracked(access.reads))
        if not access.writes and not access.needs:
            return plan
        writes, needs = tracked(access.writes), tracked(access.needs) if access.needs else {}
        plan.writes = list(writes)
        plan.shared = [*needs, *_reachable([*writes, *needs], self._sources)]
        plan.changes = self.with_dependents(plan.writes)
        plan.checked = needs
        for key, values in writes.items():
            mark = self.mark(key)
            if mark == "immutable" and is_concrete(key):
                plan.immutable.append(key)
            elif mark == "causal" and not access.declared.blind and self.is_read(key):
                plan.checked[key] = values
        return plan

    def with_dependents(self, keys: Sequence[Key]) -> list[Key]:
        return [*keys, *_reachable(keys, self._dependents)]

    def cycles(self) -> list[Key]:
        """Keys that depend, in the end, on themselves. Of cycles that share a key, only one is found."""
        graph = {
            pattern: [other for source in sources for other in self._sources.overlapping(source)]
            for pattern, sources in self._sources.values.items()
        }
        found: set[Key] = set()
        for _ in range(_MOST_CYCLES):
            try:
                TopologicalSorter({key: others for key, others in graph.items() if key not in found}).prepare()
            except CycleError as error:
                found.update(error.args[1])
            else:
                break
        return [key for key in graph if key in found]


def index_of(pairs: Iterable[tuple[Key, V]]) -> KeyIndex[list[V]]:
    index: KeyIndex[list[V]] = KeyIndex()
    for key, value in pairs:
        if key not in index.values:
            index.put(key, [])
        index.values[key].append(value)
    return index


def look_up(index: KeyIndex[list[V]], key: Key) -> list[V]:
    """The values under every key that overlaps this one."""
    return [value for other in index.overlapping(key) for value in index.values[other]]


def _reachable(start: Sequence[Key], edges: KeyIndex[list[Key]]) -> list[Key]:
    if not edges.values:
        return []
    found: dict[Key, None] = {}
    followed: set[Key] = set()
    frontier = list(start)
    for key in frontier:  # The list grows while it is read.
        for at in edges.overlapping(key):
            if at not in followed:
                followed.add(at)
                frontier += (to for to in edges.values[at] if to not in found)
                found |= dict.fromkeys(edges.values[at])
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
