"""Reads the servers in a client's JSON or TOML file, and makes a copy of its text with some of them changed."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc, toml_text
from swarmgate.onboarding.clients import project_of
from swarmgate.onboarding.files import TextFile
from swarmgate.protocol.jsonrpc import Json

KeyPath = tuple[str, ...]
MAX_SERVERS = 500  # One section may list this many, which is far more than a client could start.
# A parser's message does not name these mistakes, which come with pasted text or cannot be seen in an editor.
_HIDDEN_CAUSES = {
    re.compile(r"(?m)^```"): "is a Markdown fence; remove it",
    re.compile("[\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}]"): "holds a no-break or invisible space",
    re.compile(r"\r(?!\n)"): "ends in a carriage return alone; save the file with LF or CRLF line ends",
}


@dataclass(frozen=True)
class ClientServer:
    """One server's entry in a client's file, with the keys that lead to it."""

    file: "ClientFile"
    place: KeyPath
    entry: Any
    disabled: bool

    @property
    def name(self) -> str:
        return self.place[-1]


class ClientFile:
    def __init__(self, path: Path) -> None:
        self.path, self.content = path, TextFile.read(path)
        self.project = project_of(path)
        self.is_toml = path.suffix.lower() == ".toml"
        self._syntax = toml_text if self.is_toml else jsonc
        invalid = f"not valid {'TOML' if self.is_toml else 'JSON'}"
        try:
            self._data = self._syntax.loads(self.content.text)
        except json.JSONDecodeError as error:
            problem = f"{error.msg} (column {error.colno}).{_likely_cause(self.content.text)}"
            raise SwarmgateError(f"{path}:{error.lineno}: {invalid}: {problem}") from None
        except ValueError as error:
            raise SwarmgateError(f"{path}: {invalid}: {error}.{_likely_cause(self.content.text)}") from None
        except RecursionError:
            raise SwarmgateError(f"{path}: nests too deeply.") from None

    def section(self, *place: str) -> Json:
        found = self._data
        for depth in range(len(place) + 1):
            if not isinstance(found, dict):
                raise SwarmgateError(f"{self.path}: {'.'.join(place[:depth]) or 'its content'} must be an object.")
            if depth < len(place):
                found = found.get(place[depth], {})
        return dict(found)

    def servers(self) -> Iterator[ClientServer]:
        here = ("projects", str(Path.cwd()))  # Claude Code keeps a project's private servers in the user's file.
        off = _list(self.section(*here).get("disabledMcpServers"))
        for place in ((*here, "mcpServers"), ("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",)):
            if len(section := self.section(*place)) > MAX_SERVERS:
                raise SwarmgateError(f"{self.path}: lists more than {MAX_SERVERS} servers.")
            for name, entry in section.items():
                says_so = isinstance(entry, dict) and (_is(entry, "disabled", True) or _is(entry, "enabled", False))
                yield ClientServer(self, (*place, name), entry, says_so or name in off)

    def input(self, name: str) -> Json:
        """Return the definition of what VS Code would ask the user for `${input:name}`."""
        inputs = _list(self.section().get("inputs") or self.section("mcp").get("inputs"))
        return next((each for each in inputs if isinstance(each, dict) and each.get("id") == name), {})

    def show(self, place: KeyPath, entry: Json) -> str:
        return str(self._syntax.put("", place, entry))

    def edited(self, place: KeyPath, entry: Json, removed: list[KeyPath]) -> str:
        """Return the text with `entry` put in and `removed` taken out. It is parsed again to check that nothing else
        changed.
        """
        text, expected = self.content.text, copy.deepcopy(self._data)
        for each in removed:
            text = self._syntax.remove(text, each)
            del _holder(expected, each)[each[-1]]
        if _holder(expected, place).get(place[-1]) != entry:
            text = self._syntax.put(text, place, entry)
            _holder(expected, place)[place[-1]] = entry
        try:
            if self._syntax.loads(text) == expected:
                return str(text)
        except ValueError:
            pass
        advice = f" Write each server as a table of its own, such as [{place[0]}.NAME]." * self.is_toml
        raise SwarmgateError(f"{self.path} cannot be changed safely as it is laid out, so it was left alone.{advice}")


def _likely_cause(text: str) -> str:
    """Return a sentence to add to a syntax error, or nothing."""
    for pattern, cause in _HIDDEN_CAUSES.items():
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            return f" Line {line} {cause}."
    return ""


def _holder(data: Json, place: KeyPath) -> Json:
    for key in place[:-1]:
        data = data.setdefault(key, {})
    return data


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is(entry: Json, key: str, flag: bool) -> bool:
    return str(entry.get(key)).strip().lower() == str(flag).lower()
