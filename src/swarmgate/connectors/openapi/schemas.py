"""A spec's schemas as a tool's own. No I/O.

Each named schema is converted once and stays a reference, so cycles cost nothing and nothing is copied into itself.
A tool then takes the nearest definitions that fit its allowance. What is left out is left to the API to check, and so
only keywords are kept under which a looser part makes a looser whole: `oneOf` becomes `anyOf`, and `not` goes.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from swarmgate.connectors.openapi.document import Document, Unservable, part
from swarmgate.connectors.openapi.keywords import or_null, plain_keywords
from swarmgate.protocol.jsonrpc import Json, encode

_DEFS = "#/$defs/"
_NESTING = frozenset({"$ref", "allOf", "anyOf", "oneOf", "properties", "items", "prefixItems", "additionalProperties"})
_SMALL = 400  # bytes; a plain schema up to this size is written in place, where a model reads it best
_UNSHOWN = {"description": "Not shown, to save space. The API checks it."}


@dataclass(frozen=True)
class _Definition:
    schema: Json
    size: int
    uses: list[str]


def _uses(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if "$ref" in schema:
            yield schema["$ref"].removeprefix(_DEFS)
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("prefixItems", ())]
        for each in (*inner, schema.get("items"), schema.get("additionalProperties")):
            yield from _uses(each)


def _joined(first: Json, second: Json) -> Json:
    """`allOf` as one schema. Where both speak, the later wins."""
    joined = first | second
    if "properties" in first and "properties" in second:
        earlier = first["properties"]
        joined["properties"] = earlier | {
            key: earlier.get(key, {}) | each for key, each in second["properties"].items()
        }
    if "required" in first and "required" in second:
        joined["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return joined


class Schemas:
    def __init__(self, document: Document, allowance: int) -> None:
        self._document = document
        self._allowance = allowance
        self._names: dict[int, str] = {}  # by the identity of the spec's own node
        self._named: dict[str, Json] = {}
        self._taken: dict[str, int] = {}
        self._flat: dict[int, tuple[Json, Json]] = {}  # the node is kept, so that its identity is not used again
        self._flattening: set[int] = set()
        self._definitions: dict[str, _Definition] = {}

    def top(self, raw: Any) -> Json:
        """With its own `$ref` and `allOf` resolved, and without the properties that only replies have."""
        schema = self._flattened(raw)
        if not (unsent := {key for key, each in schema.get("properties", {}).items() if each.get("readOnly")}):
            return schema
        properties = {key: each for key, each in schema["properties"].items() if key not in unsent}
        return schema | {
            "properties": properties,
            "required": [k for k in schema.get("required", ()) if k not in unsent],
        }

    def _flattened(self, raw: Any) -> Json:
        if not isinstance(raw, dict) or id(raw) in self._flattening:  # to inherit from itself adds nothing
            return {}
        if id(raw) not in self._flat:
            self._flattening.add(id(raw))
            try:
                schema = self._flattened(self._document.target(raw["$ref"])) if "$ref" in raw else {}
                for parent in part(raw, "allOf", list):
                    schema = _joined(schema, self._inherited(parent))
                self._flat[id(raw)] = raw, _joined(schema, self._own(raw))
            finally:
                self._flattening.discard(id(raw))
        return self._flat[id(raw)][1]

    def _inherited(self, raw: Any) -> Json:
        """A discriminator's choices are the schema's heirs, so an heir does not take them."""
        schema = self._flattened(raw)
        parent = self._document.target(raw["$ref"]) if isinstance(raw, dict) and "$ref" in raw else None
        if isinstance(parent, dict) and "discriminator" in parent and "properties" in parent:
            return {key: value for key, value in schema.items() if key != "anyOf"}
        return schema

    def _own(self, raw: Json) -> Json:
        schema = plain_keywords(raw, self._document.shortened)
        if properties := part(raw, "properties", dict):
            schema["properties"] = {
                key: {"readOnly": True} if self._is_read_only(each) else self._inner(each)
                for key, each in properties.items()
            }
        if choices := part(raw, "oneOf", list) or part(raw, "anyOf", list):
            schema["anyOf"] = [self._inner(each) for each in choices]
        if first := part(raw, "prefixItems", list):
            schema["prefixItems"] = [self._inner(each) for each in first]
        if isinstance(raw.get("items"), dict):
            schema["items"] = self._inner(raw["items"])
        if (others := raw.get("additionalProperties")) is not None and "patternProperties" not in raw:
            schema["additionalProperties"] = others if isinstance(others, bool) else self._inner(others)
        return schema

    def _is_read_only(self, raw: Any) -> bool:
        if isinstance(raw, dict) and "$ref" in raw and "readOnly" not in raw:
            raw = self._document.target(raw["$ref"])
        return isinstance(raw, dict) and raw.get("readOnly") is True

    def _inner(self, raw: Any) -> Json:
        """A schema inside another. It follows no reference, but to a small and plain schema."""
        if not isinstance(raw, dict):
            return {}
        parents = part(raw, "allOf", list)
        if len(parents) == 1 and _NESTING & raw.keys() == {"allOf"}:  # how 3.0 puts a description beside a reference
            schema = self._inner(parents[0]) | plain_keywords(raw, self._document.shortened)
        elif parents or ("$ref" in raw and _NESTING & raw.keys() != {"$ref"}):
            schema = self._combined(raw)
        elif "$ref" in raw:
            schema = self._referred(raw["$ref"]) | plain_keywords(raw, self._document.shortened)
        else:
            schema = self.top(raw)
        return or_null(schema) if raw.get("nullable") is True else schema

    def _referred(self, reference: Any) -> Json:
        if not isinstance(target := self._document.target(reference), dict):
            return {}
        if _NESTING.isdisjoint(target) and len(encode(schema := self._inner(target))) <= _SMALL:
            return schema
        schema = self._reference(target, reference.rpartition("/")[2])
        return or_null(schema) if target.get("nullable") is True else schema

    def _combined(self, raw: Json) -> Json:
        """Named by its content, so that a change elsewhere in the spec leaves this tool's contract as it was."""
        name = "Combined_" + sha256(encode(raw)).hexdigest()[:12]
        self._named.setdefault(name, raw)
        return {"$ref": _DEFS + name}

    def _reference(self, raw: Json, name: str) -> Json:
        if id(raw) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.]", "_", name)
            self._taken[name] = count = self._taken.get(name, 0) + 1
            self._names[id(raw)] = name = name if count == 1 else f"{name}-{count}"
            self._named[name] = raw
        return {"$ref": _DEFS + self._names[id(raw)]}

    def _definition(self, name: str) -> _Definition:
        if name not in self._definitions:
            schema = self.top(self._named[name])
            self._definitions[name] = _Definition(schema, len(encode(schema)), list(dict.fromkeys(_uses(schema))))
        return self._definitions[name]

    def completed(self, schema: Json) -> Json:
        """With the definitions that it uses, the nearest first, for as long as they fit."""
        room = self._allowance - len(encode(schema))
        if room < -self._allowance * 7:
            raise Unservable("the schema of its own arguments is over eight times limits.spec_schema")
        definitions: Json = {}
        waiting = deque(_uses(schema))
        room -= _stubs(waiting)
        while waiting:
            if (name := waiting.popleft()) in definitions:
                continue
            definitions[name] = _UNSHOWN
            if room > 0 and (cost := (found := self._definition(name)).size + _stubs(found.uses)) <= room:
                definitions[name], room = found.schema, room - cost
                waiting += found.uses
        return schema | {"$defs": definitions} if definitions else schema


def _stubs(names: "deque[str] | list[str]") -> int:
    """The most that these take if they are not shown."""
    return sum(len(name) + len(_UNSHOWN["description"]) + 22 for name in names)
