"""Following the references inside one JSON Schema. Nothing outside it is ever fetched."""

from typing import Any
from urllib.parse import unquote

from swarmgate.protocol.jsonrpc import Json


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


def is_dangling(root: Json, ref: Any) -> bool:
    """Whether a `$ref` points at a part of `root` that is not there, which makes clients throw."""
    return isinstance(ref, str) and ref.startswith("#/") and follow_ref(root, ref) is None
