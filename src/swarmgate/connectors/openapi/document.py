"""A spec's text as values, with its references and the places of its mistakes."""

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

_SHAPES = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}
_LONGEST_TEXT = 1000
_LONGEST_CHAIN = 50  # references that lead only to references


class Unservable(Exception):
    """Why one operation cannot be a tool, as a clause."""


def part(node: Json, key: str, shape: type[T]) -> T:
    """A field that the spec may leave out, which is then empty."""
    if (value := node.get(key)) is None:
        return shape()
    if not isinstance(value, shape):
        raise Unservable(f"{key} must be {_SHAPES[shape]}")
    return value


class Document:
    """Raises `SwarmgateError` if it is not an OpenAPI 3 spec."""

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
        """A long description loses its secrets before it is cut, since half a secret would not be recognised."""
        text = str(description).strip()
        return text if len(text) <= _LONGEST_TEXT else cut(self._scrub(text), _LONGEST_TEXT)

    def place(self, *keys: str) -> str:
        """The file, and for YAML the line."""
        return f"{self.source}:{line}" if (line := self._lines.get(keys)) else self.source

    def target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise Unservable(f"the reference {reference} leads out of the file; bundle the spec into one")
        node: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            try:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
            except (LookupError, TypeError, ValueError):
                raise Unservable(f"the reference {reference} leads nowhere") from None
        return node

    def resolved(self, node: Any, what: str) -> Json:
        """A mapping, or the one that it refers to."""
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(node, dict):
                raise Unservable(f"{what} must be a mapping")
            if "$ref" not in node:
                return node
            target, beside = self.target(node["$ref"]), {key: item for key, item in node.items() if key != "$ref"}
            node = target | beside if beside and isinstance(target, dict) else target
        raise Unservable(f"{what} refers to itself")
