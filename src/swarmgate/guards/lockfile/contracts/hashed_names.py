"""Renames the definitions that an OpenAPI connector names after a hash, so that two schemas can be compared.

That hash follows the order of the spec's keys, which means nothing. It cannot change, since lockfiles hold the names.
"""

import json
import re
from typing import Any

# This cannot match inside a text, where the quotes would be escaped.
_REFERENCE = re.compile(r'"\$ref": "#/\$defs/([^"]*+)"')
_HASHED = re.compile(r"Combined_[0-9a-f]{12}")


def differ_only_in_hashed_names(before: Any, after: Any) -> bool:
    has_definitions = all(isinstance(each, dict) and isinstance(each.get("$defs"), dict) for each in (before, after))
    return has_definitions and _numbered(before) == _numbered(after)


def _numbered(schema: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the texts of a schema and of the definitions that it reaches, and then the definitions that are left.

    In those texts, each hashed name is replaced by its position in the order in which the definitions are reached.
    """
    left = dict(schema["$defs"])
    reached = [schema | {"$defs": None}]
    numbers: dict[str, int] = {}

    def follow(reference: re.Match[str]) -> str:
        if (name := reference[1]) in left:
            numbers[name] = len(reached)
            reached.append(left.pop(name))
        return f'"$ref": #{numbers[name]}' if name in numbers and _HASHED.fullmatch(name) else reference[0]

    # The list grows while it is read.
    return [_REFERENCE.sub(follow, json.dumps(each, sort_keys=True)) for each in reached], left
