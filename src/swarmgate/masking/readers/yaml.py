"""Reads the parts of YAML that span lines: values on following lines, nested lists and mappings, and block scalars.

It goes by indentation alone, so it reads YAML that is cut short or that stands among other text. A `name: value` on one
line is left to the reader of assignments.
"""

import re
from collections.abc import Iterator

from swarmgate.masking.embedded import STRING, string_at
from swarmgate.masking.readers.nodes import Node
from swarmgate.masking.readers.text import MARGIN, NamedValue, Text
from swarmgate.masking.readers.tree import named_values

_KEY = r"""(?P<key>"[^"\n]{1,128}+"|'[^'\n]{1,128}+'|[\w./@-]{1,128}+(?:[ ][\w./@()-]{1,32}+){0,4}+):(?=\s|\Z)[ ]*+"""
_PROPERTIES = r"(?:(?:&[\w-]++|!![\w]++)(?:[ ]++|(?=\r?\n)))*+"
_LINE = re.compile(
    rf"^{MARGIN}(?P<indent>[ ]*+)(?P<dashes>(?:-(?:[ ]++|(?=\r?\n)))*+)(?:{_KEY})?{_PROPERTIES}(?P<value>[^\r\n]*+)",
    re.MULTILINE,
)
_BLOCK = re.compile(r"[|>][+-]?\d?[+-]?[ ]*+(?:#.*)?")
_COMMENT = re.compile(r"(?:^|[ ])#")
_STRING = re.compile(STRING)


def read(text: Text) -> Iterator[NamedValue]:
    if len(text.source) > text.line_end(0) and any(_spans_lines(text, start) for start, _ in text.lines):
        yield from named_values(text, _YamlParser(text).parse())


def _spans_lines(text: Text, start: int) -> bool:
    """Whether the line has a name whose value follows it, or has a name as its value."""
    if not (line := _LINE.match(text.source, start)):
        return False
    key, value = (line["key"] or "").strip("\"'"), line["value"].strip().strip("\"'")
    if key and text.is_name(key):
        follows = not value or value[0] == "#" or _BLOCK.fullmatch(value) or text.needs_parents(key)
        return bool(follows) and not text.is_code(start)
    if key in ("name", "key", "kind"):
        return text.is_name(value) and not value.endswith(",")
    return bool(key or line["dashes"]) and text.is_name(value) and not text.is_code(start)


class _YamlParser:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._root = Node(None, 0, len(text.source))
        # Each open node has the column at which it began. A list may stand in the same column as its key, so its items
        # count as half a column further in.
        self._open: list[tuple[float, Node]] = []
        self._blocks: set[Node] = set()
        self._end = 0  # The last value ended here.

    def parse(self) -> Node:
        self._start_document(0)
        for line in _LINE.finditer(self._text.source):
            key, dashes, value, column = line["key"], line["dashes"], line["value"].rstrip(), len(line["indent"])
            is_text = not (key or dashes)
            is_comment = value.startswith("#") and self._open[-1][1] not in self._blocks
            if line.start() < self._end or (is_text and (not value or is_comment)):
                continue
            self._close(column + 0.5 if dashes else column)
            if is_text and not column and value.startswith(("---", "```")):
                self._start_document(line.end())
            else:
                self._read(line, column)
        self._close(0)
        return self._root

    def _start_document(self, start: int) -> None:
        self._root.children.append(Node(None, start, self._root.end))
        self._open = [(-1, self._root.children[-1])]

    def _read(self, line: re.Match[str], column: int) -> None:
        key, dashes = line["key"], line["dashes"]
        for offset in (offset for offset, character in enumerate(dashes) if character == "-"):
            self._add(line, Node(None, line.start("dashes") + offset, line.end()), column + offset + 0.5)
        node = _scalar(self._text.source, line)
        if key:
            node.name = key.strip("\"'")
            node.is_reported = not node.value or self._text.needs_parents(node.name)
            self._add(line, node, None if node.value else column + len(dashes))
        elif node.value:
            node.name = ""
            self._add(line, node, None)
        if (key or dashes) and _BLOCK.fullmatch(line["value"]):
            self._blocks.add(self._open[-1][1])
        self._end = max(line.start("value") + len(line["value"].rstrip()), node.end)

    def _add(self, line: re.Match[str], node: Node, opens_at: float | None) -> None:
        parent = self._open[-1][1]
        if not parent.children:
            parent.start = line.end("indent")
        parent.children.append(node)
        if opens_at is not None:
            self._open.append((opens_at, node))

    def _close(self, column: float) -> None:
        while self._open[-1][0] >= column:
            node = self._open.pop()[1]
            if not node.children:
                continue
            node.end = self._end
            if node in self._blocks:  # What a block holds is one value, but may be YAML of its own too.
                self._root.children.append(Node(None, node.start, node.end, children=node.children))
                node.value, node.children, node.is_delimited = self._text.source[node.start : node.end], [], True
            elif len(node.children) == 1 and node.children[0].name == "":
                node.become_only_child()


def _scalar(source: str, line: re.Match[str]) -> Node:
    start, value = line.start("value"), line["value"]
    if (quoted := _STRING.match(source, start)) and source[quoted.end() - 1] == source[start]:
        string = string_at(source, *quoted.span())
        return Node(None, string.start, string.end, string.text, is_delimited=True)
    comment = _COMMENT.search(value)
    value = "" if _BLOCK.fullmatch(value) else value[: comment.start() if comment else None].rstrip()
    return Node(None, start, start + len(value), value)
