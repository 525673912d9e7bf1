"""Parses a spec, resolves its references, and finds the places of its mistakes."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from swarmgate.connectors.openapi import yaml_events
from swarmgate.connectors.output import cut
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json, RpcError, decode

T = TypeVar("T")

_TYPE_NAMES = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}
_MAX_DESCRIPTION = 1000
_MAX_REFERENCE_CHAIN = 50  # At most this many references in a row may lead to another reference.


class UnsupportedOperation(Exception):
    """An operation cannot become a tool. The message is a clause that says why."""


def field_of(node: Json, key: str, shape: type[T]) -> T:
    """Return an optional field after checking its type. A missing field gives an empty value of that type."""
    if (value := node.get(key)) is None:
        return shape()
    if not isinstance(value, shape):
        raise UnsupportedOperation(f"{key} must be {_TYPE_NAMES[shape]}")
    return value


class Document:
    """A parsed spec. Making one raises `SwarmgateError` if the content is not an OpenAPI 3 spec."""

    def __init__(self, source: str, content: bytes, max_depth: int, scrub: Callable[[str], str]) -> None:
        self.source = source
        self._scrub = scrub
        self._lines: yaml_events.Lines = {}
        root = self._parse(content, max_depth)
        if isinstance(root, dict) and "swagger" in root:
            raise SwarmgateError(f"{source}: is a Swagger 2 spec; convert it to OpenAPI 3.")
        if not isinstance(root, dict) or not re.match(r"\s*3\.[01]\b", str(root.get("openapi"))):
            raise SwarmgateError(
                f"{source}: is not an OpenAPI 3.0 or 3.1 spec, which has a line such as openapi: 3.1.0"
            )
        self.root: Json = root

    def _parse(self, content: bytes, max_depth: int) -> Any:
        try:
            try:
                root = json.loads(content, parse_constant=self._refuse_constant)
            except json.JSONDecodeError as error:
                if error.doc.lstrip().startswith(("{", "//", "/*")):
                    raise
                root, self._lines = yaml_events.load(error.doc, max_depth)
                return root
            # The spec's values are later sent in messages, so they must pass the checks that a message does.
            return decode(json.dumps(root).encode(), max_depth)
        except RpcError as error:
            raise SwarmgateError(f"{self.source}: {error}") from None
        except UnicodeError:
            raise SwarmgateError(f"{self.source}: is not UTF-8 text.") from None
        except json.JSONDecodeError as error:
            raise SwarmgateError(f"{self.source}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise SwarmgateError(f"{self.source}: nests too deeply, or holds too long a number.") from None
        except yaml_events.Malformed as error:
            raise SwarmgateError(f"{self.source}{f':{error.line}' if error.line else ''}: {error}") from None

    def _refuse_constant(self, word: str) -> None:
        raise SwarmgateError(f"{self.source}: holds {word}, which JSON does not have.")

    def shortened(self, description: Any) -> str:
        """Cut a long description. Its secrets are hidden first, since half a secret would not be recognised."""
        text = str(description).strip()
        return text if len(text) <= _MAX_DESCRIPTION else cut(self._scrub(text), _MAX_DESCRIPTION)

    def place(self, *keys: str) -> str:
        """Return where a key stands: the file, and for YAML also the line."""
        return f"{self.source}:{line}" if (line := self._lines.get(keys)) else self.source

    def target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise UnsupportedOperation(f"the reference {reference} leads out of the file; bundle the spec into one")
        node: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            try:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
            except (LookupError, TypeError, ValueError):
                raise UnsupportedOperation(f"the reference {reference} leads nowhere") from None
        return node

    def resolved(self, node: Any, what: str) -> Json:
        """Return the mapping itself, or the mapping that its `$ref` leads to."""
        for _ in range(_MAX_REFERENCE_CHAIN):
            if not isinstance(node, dict):
                raise UnsupportedOperation(f"{what} must be a mapping")
            if "$ref" not in node:
                return node
            target, beside = self.target(node["$ref"]), {key: item for key, item in node.items() if key != "$ref"}
            node = target | beside if beside and isinstance(target, dict) else target
        raise UnsupportedOperation(f"{what} refers to itself")
