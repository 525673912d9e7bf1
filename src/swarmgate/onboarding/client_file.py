"""Reads a client's JSON or TOML file and the servers in it, and edits a copy of its text."""

import copy
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import jsonc, toml_text
from swarmgate.onboarding.clients import KnownClient, owner_of
from swarmgate.onboarding.files import TextFile
from swarmgate.protocol.jsonrpc import Json

KeyPath = tuple[str, ...]
MAX_SERVERS = 500  # One section may list this many, which is far more than a client could start.
# A parser's message does not name these mistakes, which come with pasted text or cannot be seen in an editor.
_HIDDEN_CAUSES = {
    re.compile(r"(?m)^[ \t]*(?:```|~~~)"): "is a Markdown fence; remove it",
    re.compile(r"[\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff]"): "holds a no-break or invisible space; retype it",
    re.compile(r"[\u201c\u201d]"): 'holds a curly quote; write " instead',
    re.compile(r"\r(?!\n)"): "ends in a carriage return alone; save the file with LF or CRLF line ends",
}


@dataclass(frozen=True)
class ClientServer:
    """One server's entry in a client's file, with the keys that lead to it."""

    file: "ClientFile"
    place: KeyPath
    entry: Any
    disabled: bool
    project: Path | None = None  # The client uses the server only in this folder.
    reason: str = "it is disabled"
    ignored: bool = False  # The client does not load this entry, so it does not override another of the same name.
    beneath: tuple["ClientServer", ...] = ()  # These entries would take its place if it alone were removed.

    @property
    def name(self) -> str:
        return self.place[-1]

    @property
    def origin(self) -> tuple[Path, KeyPath]:
        return self.file.path, self.place

    @property
    def title(self) -> str:
        return f"{self.name} (in {self.project})" if self.project else self.name


class ClientFile:
    def __init__(self, path: Path, client: KnownClient | None = None) -> None:
        self.path = path = Path(os.path.abspath(path))
        self.content = TextFile.read(path)
        if self.content.encoding != "utf-8":  # No client could read it.
            raise SwarmgateError(f"{path}: is not UTF-8 text. Save it as UTF-8.")
        # An edit changes `_data`, and with it one of these two.
        self._document: jsonc.Document | None = None
        self._tables: dict[KeyPath, bool] = {}  # Each of these TOML tables is to be written anew, or if False removed.
        self._earlier = ""  # Those tables keep the wording that they had in this text.
        self.client = client or owner_of(path)
        self.project = self.client.project_of(path) if self.client else None
        self.is_toml = path.suffix.lower() == ".toml"
        self._syntax = toml_text if self.is_toml else jsonc
        invalid = f"not valid {'TOML' if self.is_toml else 'JSON'}"
        try:
            self._data = self._syntax.loads(self.content.text)
        except json.JSONDecodeError as error:
            problem = f"{error.msg} (column {error.colno}).{_likely_cause(self.text, error.lineno)}"
            raise SwarmgateError(f"{path}:{error.lineno}: {invalid}: {problem}") from None
        except ValueError as error:
            line = re.search(r"\(at line (\d+)", str(error))
            cause = _likely_cause(self.text, int(line[1])) if line else ""
            raise SwarmgateError(f"{path}: {invalid}: {error}.{cause}") from None
        except RecursionError:
            raise SwarmgateError(f"{path}: nests too deeply.") from None

    @property
    def text(self) -> str:
        """The text with all edits. A TOML table is written once here, however many of its keys have changed."""
        if self._tables:
            tables = {place: self._table(place) for place in self._tables}
            return toml_text.rewritten(self.content.text, tables, self._earlier)
        return str(self._document or self.content.text)

    def _table(self, place: KeyPath) -> Any:
        """Return what to write for a TOML table, or None if it is gone or is written as a part of its parent."""
        is_written = self._tables[place] and not (len(place) > 1 and self._tables.get(place[:1]))
        return value if is_written and (value := self.get(*place)) != [] else None

    def _json(self) -> jsonc.Document:
        self._document = self._document or jsonc.Document(self.content.text)
        return self._document

    def section(self, *place: str) -> Json:
        return dict(self._section(place))

    def _section(self, place: KeyPath) -> Json:
        found: Json = self._data
        for depth in range(len(place) + 1):
            if not isinstance(found, dict):
                raise SwarmgateError(f"{self.path}: {'.'.join(place[:depth]) or 'its content'} must be an object.")
            if depth < len(place):
                found = found.get(place[depth], {})
        return found

    def get(self, *place: str) -> Any:
        """Return the value at `place`, or None."""
        return self._section(place[:-1]).get(place[-1])

    def strings(self, *place: str) -> list[str]:
        """Return the list of texts at `place`. A rule that cannot be read must not pass for no rule."""
        found = self.get(*place)
        if found is not None and not (isinstance(found, list) and all(isinstance(each, str) for each in found)):
            raise SwarmgateError(f"{self.path}: {'.'.join(place)} must be a list of strings.")
        return list(found or ())

    def objects(self, *place: str) -> list[Json]:
        """Return the list of objects at `place`, as `strings` does for texts."""
        found = self.get(*place)
        if found is not None and not (isinstance(found, list) and all(isinstance(each, dict) for each in found)):
            raise SwarmgateError(f"{self.path}: {'.'.join(place)} must be a list of objects.")
        return list(found or ())

    def servers(self) -> Iterator[ClientServer]:
        if self.client and self.client.name == "opencode":
            yield from self.servers_at("mcp", project=self.project)
            return
        for place in (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",)):
            yield from self.servers_at(*place, project=self.project)
        for folder in self.section("projects"):  # Claude Code keeps a project's private servers in the user's file.
            off = self.strings("projects", folder, "disabledMcpServers")
            for server in self.servers_at("projects", folder, "mcpServers", project=Path(folder).resolve()):
                yield replace(server, disabled=True) if server.name in off else server

    def servers_at(self, *place: str, project: Path | None) -> Iterator[ClientServer]:
        if len(section := self.section(*place)) > MAX_SERVERS:
            raise SwarmgateError(f"{self.path}: lists more than {MAX_SERVERS} servers.")
        for name, entry in section.items():
            try:
                own = copy.deepcopy(entry)
            except RecursionError:
                raise SwarmgateError(f"{self.path}: nests too deeply.") from None
            yield ClientServer(self, (*place, name), own, says_disabled(entry), project)

    def input(self, name: str) -> Json:
        """Return the definition of what VS Code would ask the user for `${input:name}`."""
        inputs = _list(self.section().get("inputs") or self.section("mcp").get("inputs"))
        return next((each for each in inputs if isinstance(each, dict) and each.get("id") == name), {})

    def show(self, place: KeyPath, entry: Json) -> str:
        if self.is_toml:
            return toml_text.rewritten("", {place: entry})
        (document := jsonc.Document("")).put(place, entry)
        return str(document)

    def put(self, place: KeyPath, value: Any, after: str | None = None) -> None:
        """Set a value. In JSON, a new one can go directly `after` another key of its object."""
        holder = _holder(self._data, place)
        holder[place[-1]] = copy.deepcopy(value)
        if self.is_toml:
            self._rewrite_table(place)
        elif after in holder:
            self._json().insert_after((*place[:-1], after), value, place[-1])
        else:
            self._json().put(place, value)

    def remove(self, place: KeyPath) -> None:
        del _holder(self._data, place)[place[-1]]
        if not self.is_toml:
            self._json().remove(place)
        elif len(place) > 2:
            self._rewrite_table(place)
        else:
            self._tables[place] = False

    def append(self, place: KeyPath, item: Any) -> None:
        items = self.get(*place) or []
        if self.is_toml or not items:
            self.put(place, [*items, item])
        else:
            self._json().insert_after((*place, len(items) - 1), item)
            items.append(item)

    def discard(self, place: KeyPath, item: Any) -> None:
        """Take an item out of the list at `place`."""
        items = self.get(*place)
        del items[index := items.index(item)]
        if self.is_toml:
            self._rewrite_table(place)
        else:
            self._json().remove((*place, index))

    def restore_wording(self, places: list[KeyPath], earlier: str) -> None:
        """Give servers that were put back the layout and comments of an earlier text, if they mean the same there."""
        if self.is_toml:
            self._earlier = earlier
            return
        with suppress(ValueError):  # The earlier text is no longer JSON if its record was damaged.
            data, source = jsonc.loads(earlier), jsonc.Document(earlier)
            for place in places:
                with suppress(KeyError, TypeError):  # The server was added later.
                    if reduce(getitem, place, data) == self.get(*place):
                        self._json().copy_wording(place, source)

    def _rewrite_table(self, place: KeyPath) -> None:
        """Have `text` write out again the server's table, or the top-level list of tables, that holds `place`."""
        self._tables.pop(place[:2], None)
        self._tables[place[:2]] = True

    def is_changed(self) -> bool:
        """Say whether the edits change what the file means. The text is parsed again to check that they do no more."""
        if (text := self.text) == self.content.text:
            return False
        with suppress(ValueError):
            if _filled(edited := self._syntax.loads(text)) == _filled(self._data):
                return bool(edited != self._syntax.loads(self.content.text))
        advice = " Write each server as a table of its own, such as [mcp_servers.NAME]." * self.is_toml
        raise SwarmgateError(f"{self.path} cannot be changed safely as it is laid out, so it was left alone.{advice}")


def says_disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and (_is(entry, "disabled", True) or _is(entry, "enabled", False))


def _filled(data: Json) -> Json:
    """Leave out the empty sections. In TOML a section disappears together with its last table."""
    return {key: value for key, value in data.items() if value not in ({}, [])}


def _likely_cause(text: str, line: int) -> str:
    """Return a sentence to add to a syntax error on this line, or nothing."""
    wrong = "".join(text.split("\n")[line - 1 : line]).removesuffix("\r")
    return next((f" Line {line} {cause}." for pattern, cause in _HIDDEN_CAUSES.items() if pattern.search(wrong)), "")


def _holder(data: Json, place: KeyPath) -> Json:
    for key in place[:-1]:
        data = data.setdefault(key, {})
    return data


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is(entry: Json, key: str, flag: bool) -> bool:
    return str(entry.get(key)).strip().lower() == str(flag).lower()
