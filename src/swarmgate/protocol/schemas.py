"""Finding one's way in a JSON Schema. Nothing outside it is ever fetched."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from swarmgate.protocol.jsonrpc import Json

DATA_KEYWORDS = frozenset({"const", "enum", "default", "examples"})  # These hold values, and not schemas.
# These hold schemas by name, so their keys are not keywords.
NAMING_KEYWORDS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)


def follow_ref(root: Json, ref: Any) -> Any:
    """Return what a `$ref` such as `#/$defs/Order` leads to, or None if it is no JSON Pointer into `root`."""
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    node: Any = root
    for step in unquote(ref).split("/")[1:]:
        try:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
    return node


def parts_of(root: Json, schemas: list[Any], choose: Callable[[list[Any]], list[Any]] = list) -> Iterator[Json]:
    """Yield the schemas, with all that they refer to or are combined from. `choose` picks among a union's branches.

    Each is visited once, which ends any cycle.
    """
    seen = set[int]()
    for schema in (queue := list(schemas)):
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            queue.append(follow_ref(root, schema.get("$ref")))
            for keyword in ("allOf", "anyOf", "oneOf"):
                if isinstance(branches := schema.get(keyword), list):
                    queue += branches if keyword == "allOf" else choose(branches)


def is_dangling(root: Json, ref: Any) -> bool:
    """Whether a `$ref` points at a part of `root` that is not there, which makes clients throw."""
    return isinstance(ref, str) and ref.startswith("#/") and follow_ref(root, ref) is None


def properties_of(schema: Any) -> Json:
    return found if isinstance(schema, dict) and isinstance(found := schema.get("properties"), dict) else {}


def item_schema(schema: Json, position: int) -> Any:
    """Older drafts write a tuple as a list under `items`, and newer ones under `prefixItems`."""
    first, rest = schema.get("prefixItems"), schema.get("items", True)
    if isinstance(rest, list):
        first, rest = rest, schema.get("additionalItems", True)
    return first[position] if isinstance(first, list) and position < len(first) else rest
