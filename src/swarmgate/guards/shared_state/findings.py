"""Finds mistakes in what is declared about shared state. `check` reports them, and a running gateway logs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.models import Config
from swarmgate.config.state import EACH, Argument, arguments_in
from swarmgate.guards.shared_state.keys import show
from swarmgate.guards.shared_state.rules import KeyAccess, KeyRules, access_of, index_of, look_up
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.templates import Template
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.schemas import follow_ref

# With any of these a schema can take members that its `properties` do not list.
_OPEN = ("$ref", "anyOf", "oneOf", "allOf", "if", "dependentSchemas", "patternProperties", "additionalProperties")


@dataclass(frozen=True)
class StateFinding:
    text: str
    is_error: bool = False


def find_mistakes(
    config: Config, guarded: Sequence[CatalogueEntry], rules: KeyRules, all_listed: bool
) -> Iterator[StateFinding]:
    """Without `all_listed`, a tool that seems to be missing may belong to a connector that is down."""
    tools = [(entry, access) for entry in guarded if (access := access_of(entry))]
    for key in rules.cycles():
        yield StateFinding(
            f"{show(key)} depends on itself through depends_on; remove one link of the cycle", is_error=True
        )
    for entry, access in tools:
        yield from _arguments(entry, access)
        if entry.rule.verb == "query" and access.writes:
            yield StateFinding(f"{entry.name} has verb: query but writes keys, so it is treated as a mutation")
    if not all_listed:
        return
    readers = index_of(
        (each.pattern, (each, access.declared.complete))
        for _, access in tools
        if access.is_free
        for each in access.reads
    )
    for entry, access in tools:
        yield from _unreadable(entry, access, rules, readers)
        for each in access.writes:
            if each.has_wildcard and rules.mark(each.pattern) == "immutable":
                yield StateFinding(
                    f"{entry.name} writes {each.text}; a write with a wildcard passes over immutable keys"
                )
    touched = index_of(
        (each.pattern, None) for _, access in tools for each in (*access.reads, *access.writes, *access.needs)
    )
    sources = [source for rule in config.state.values() for source in rule.depends_on]
    links = {text for text, rule in config.state.items() if rule.depends_on} & set(sources)
    for text in dict.fromkeys([*config.state, *sources]):
        if text not in links and not touched.overlapping(Template(text).pattern):
            yield StateFinding(f"{text} stands in the state section, but no tool reads, writes or needs it")


def _unreadable(
    entry: CatalogueEntry, access: KeyAccess, rules: KeyRules, readers: KeyIndex[list[tuple[Template, bool]]]
) -> Iterator[StateFinding]:
    checked = [("needs", each) for each in access.needs if rules.mark(each.pattern) != "volatile"]
    if not access.declared.blind:
        causal = (each for each in access.writes if rules.mark(each.pattern) == "causal")
        checked += [("writes", each) for each in causal if rules.is_read(each.pattern)]
    for role, template in checked:
        if not (near := look_up(readers, template.pattern)):
            yield StateFinding(
                f"{entry.name} {role} {template.text}, which no listed tool reads", is_error=role == "needs"
            )
        elif not any(reader.can_show(template.example, complete) for reader, complete in near):
            yield StateFinding(
                f"{entry.name} {role} {template.text}, but no read shows all of that, so calls will be refused; "
                "give a tool that key in reads, or set complete: true on a wildcard read that shows every key"
            )


def _arguments(entry: CatalogueEntry, access: KeyAccess) -> Iterator[StateFinding]:
    for text in dict.fromkeys(each.text for each in (*access.reads, *access.writes, *access.needs)):
        for argument in arguments_in(text):
            if finding := _follow(argument, entry.input_schema):
                yield StateFinding(f"the key {text} of {entry.name} {finding.text}", finding.is_error)
    for name in access.declared.partial:
        if (finding := _follow(Argument((name,)), entry.input_schema)) and finding.is_error:
            yield StateFinding(f"partial of {entry.name} {finding.text}", is_error=True)


def _follow(argument: Argument, root: Json) -> StateFinding | None:
    schema, name = _resolved(root, root), ""
    for step in argument.steps:
        kind, members = schema.get("type"), schema.get("properties")
        if step == EACH:
            if isinstance(kind, str) and kind != "array":
                return StateFinding(f"has [*] after {name}, which is not a list", is_error=True)
            inner = schema.get("items")
        elif kind == "array":
            return StateFinding(f"names no argument: {name} is a list, so write {name}[*].{step}", is_error=True)
        elif isinstance(members, dict) and step in members:
            inner = members[step]
        elif any(schema.get(word) for word in _OPEN) or (name and not members and kind in (None, "object")):
            return None
        else:
            known = list(members) if isinstance(members, dict) else []
            close = get_close_matches(step.lower(), known, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"there are: {', '.join(known) or 'none'}"
            return StateFinding(f"names no argument {step!r}; {advice}", is_error=True)
        schema, name = _resolved(inner, root), step if step != EACH else name + EACH
    if schema.get("type") in ("array", "object"):
        advice = f"write {name}[*]" if schema["type"] == "array" else "name one of its members"
        return StateFinding(f"takes all of {name}, which counts as *; {advice}")
    return None


def _resolved(schema: Any, root: Json) -> Json:
    """Looks through "this or null" and a local reference, as generated schemas have them."""
    if isinstance(schema, dict) and isinstance(choices := schema.get("anyOf"), list) and "properties" not in schema:
        real = [each for each in choices if each != {"type": "null"}]
        schema = real[0] if len(real) == 1 else schema
    if isinstance(schema, dict) and str(schema.get("$ref")).startswith("#/") and "properties" not in schema:
        schema = follow_ref(root, schema["$ref"])
    return schema if isinstance(schema, dict) else {}
