"""Reads XML and HTML: elements, attributes, pairs of name and value attributes, form inputs, tables and labels."""

import re
from collections import Counter
from collections.abc import Iterator

from swarmgate.masking.embedded import ENTITIES, Container
from swarmgate.masking.readers.grid import named_cells
from swarmgate.masking.readers.nodes import Node
from swarmgate.masking.readers.text import NamedValue, Place, Text
from swarmgate.masking.readers.tree import named_values

_TOKEN = re.compile(
    r"<!\[CDATA\[(?P<cdata>(?:[^\]]++|\](?!\]>))*+)(?:\]\]>)?"
    r"""|<(?P<closing>/)?(?P<tag>[^\W\d][\w:.-]*+)(?P<attributes>(?:\s(?:[^<>"']++|"[^"<]*+"?|'[^'<]*+'?)*+)?)/?(?:>|\Z)"""
    r"|(?P<text>[^<]++)"
)
_ATTRIBUTE = re.compile(r"""(?<![\w:.-])([\w:.-]++)\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|([^\s"'{]++))""")
_BESIDE_A_TAG = re.compile(r"[\w:.-]{1,64}+(?:/?>|\s++[\w:.-]++=|=[\"'])|[^<>\n]{1,32}+<")
_STARTS_A_LINE = re.compile(r"^[ ]*+<", re.MULTILINE)
_VOID = frozenset({"input", "br", "hr", "img", "meta", "link", "col", "source", "wbr", "area", "base", "embed"})
_CELLS = ("td", "th")
_ENDS_THE_LAST = {"td": _CELLS, "th": _CELLS, "tr": (*_CELLS, "tr"), "li": ("li",), "p": ("p",), "option": ("option",)}
_LABEL_TAGS = {"label": Place.PROSE, "dt": Place.DATA, "key": Place.DATA}
_TEXT_TAGS = frozenset({"", "span", "div", "p", "b", "strong", "em", "i", "small", "h3", "h4", "h5", "h6"})
_CAPTION_TAGS = frozenset({"a", "label", "button", "option", "legend", "h1", "h2", "h3", "h4", "h5", "h6", "th", "dt"})
_TEXT = "content"  # This is the name of an element's text where the element also has attributes.


def read(text: Text) -> Iterator[NamedValue]:
    source = text.source
    if "<" not in source or not (
        text.labels or '"tel:' in source or any(_BESIDE_A_TAG.match(source, at) for at in text.mentions)
    ):
        return
    parser = _MarkupParser(text)
    root = parser.parse()
    for rows, is_ruled in parser.tables:
        for name, cell, by_column in named_cells(rows, _text_of, text.is_name, is_ruled=is_ruled):
            for node in cell:
                is_decoded = len(node.value) < node.end - node.start
                yield NamedValue((name,), node.start, node.end, node.value, is_delimited=by_column or is_decoded)
    yield from parser.labelled
    yield from named_values(text, root)


def _text_of(cell: list[Node]) -> str:
    return " ".join(node.value for node in cell[:4])


class _MarkupParser:
    """It forgives what browsers do. A tag that is never closed, such as `<password>` in a usage line, is no name."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._open: list[tuple[str, Node]] = [("", Node(None, 0, len(text.source)))]
        self._open_count = Counter[str]()
        self._open_tables: list[list[list[list[Node]]]] = []
        self._cell: list[Node] | None = None
        self._label: tuple[str, Place] | None = None  # The last text was a label, which waits for its value.
        self._has_closed = self._is_in_phone_link = False
        self.tables: list[tuple[list[list[list[Node]]], bool]] = []
        self.labelled: list[NamedValue] = []

    def parse(self) -> Node:
        for token in _TOKEN.finditer(self._text.source):
            if not token["tag"]:
                self._add_text(token)
            elif self._text.container_of(token.start()) is Container.STRING:
                continue
            elif token["closing"]:
                self._close(token["tag"].lower(), token.start())
            else:
                self._start(token)
        is_cut_short = self._has_closed or _STARTS_A_LINE.search(self._text.source) is not None
        while len(self._open) > 1:
            node = self._open[-1][1]
            for last in node.children[-1:]:  # What follows the line that was cut is a note or a fence.
                if last.name == _TEXT and (end := self._text.source.find("\n", last.start, last.end)) >= 0:
                    last.value = self._text.source[last.start : end].rstrip()
                    last.end = last.start + len(last.value)
            self._pop(len(self._text.source), is_cut_short and (node.children or [node])[-1].start == node.start)
        return self._open[0][1]

    def _start(self, token: re.Match[str]) -> None:
        tag = token["tag"].lower()
        while self._open[-1][0] in _ENDS_THE_LAST.get(tag, ()):
            self._pop(token.start(), False)
        attributes = [_attribute(each) for each in _ATTRIBUTE.finditer(token.string, *token.span("attributes"))]
        node = Node(token["tag"], token.end(), token.end(), children=attributes)
        self._open[-1][1].children.append(node)
        if tag == "input":
            self._follow_label([each for each in attributes if each.name == "value"], is_input=True)
        self._is_in_phone_link = any(each.name == "href" and each.value.startswith("tel:") for each in attributes)
        if self._is_in_phone_link:
            self._label = "phone", Place.NEARBY
        for each in attributes:  # As in `<span class="phone">`.
            if (
                each.name in ("class", "itemprop")
                and tag not in _VOID
                and not self._label
                and self._text.is_name(each.value)
            ):
                self._label = each.value, Place.NEARBY
        self._start_table_part(tag)
        if tag not in _VOID and not token[0].endswith("/>"):
            self._open.append((tag, node))
            self._open_count[tag] += 1

    def _start_table_part(self, tag: str) -> None:
        if tag == "table" or (tag in ("tr", *_CELLS) and not self._open_tables):
            self._open_tables.append([])
            self.tables.append((self._open_tables[-1], False))
        if tag == "tr":
            self._open_tables[-1].append([])
        elif tag in _CELLS:
            rows = self._open_tables[-1]
            rows += [] if rows else [[]]  # The row's own tag was cut off.
            self._cell, self._label = [], None
            rows[-1].append(self._cell)
            if tag == "th" and len(rows) == 1 and len(rows[0]) == 2 and self.tables[-1][0] is rows:
                self.tables[-1] = rows, True

    def _add_text(self, token: re.Match[str]) -> None:
        group = token.lastgroup or ""
        if not (raw := token[group].strip()):
            return
        start = token.string.index(raw[0], token.start(group))
        node = Node(
            _TEXT, start, start + len(raw), raw if group == "cdata" else ENTITIES.decode(raw), is_delimited=True
        )
        tag, parent = self._open[-1]
        if tag and tag not in _CAPTION_TAGS and not any(each.name == "id" for each in parent.children[:8]):
            parent.children.append(node)
        if self._cell is not None:
            self._cell.append(node)
        self._follow_label([] if tag in _CAPTION_TAGS and not self._is_in_phone_link else [node], is_input=False)
        label = node.value[-64:].rpartition("\n")[2]
        may_be_label = tag in _LABEL_TAGS or tag in _TEXT_TAGS or (label.endswith(":") and tag not in _CELLS)
        if may_be_label and self._text.is_name(label) and label.count(" ") < 5:
            place = _LABEL_TAGS.get(tag, Place.PROSE if label.endswith(":") else Place.NEARBY)
            self._label = label.rstrip(": "), place

    def _follow_label(self, values: list[Node], is_input: bool) -> None:
        """The text or the input that comes next after a label is its value, unless it is another label."""
        label, self._label = self._label, None
        if not label or not values:
            return
        (name, place), node = label, values[0]
        raw = self._text.source[node.start : node.end]
        if raw in (":", "*"):  # This is still part of the label.
            self._label = name, Place.PROSE if raw == ":" else place
        elif is_input or place is Place.DATA:
            self.labelled.append(NamedValue((name,), node.start, node.end, node.value, is_delimited=True))
        elif not (self._text.is_name(node.value) and node.value.replace(" ", "").rstrip(":").isalpha()):
            rest = raw.lstrip(": ")
            start, value = node.end - len(rest), rest.partition("\n")[0].rstrip()
            place = Place.PROSE if raw[0] == ":" else place
            self.labelled.append(NamedValue((name,), start, start + len(value), value, place))

    def _close(self, tag: str, at: int) -> None:
        if tag in _CELLS or tag == "tr":
            self._cell = None
        elif tag == "table" and self._open_tables:
            self._open_tables.pop()
        if self._open_count[tag]:
            while self._open[-1][0] != tag:
                self._pop(at, False)
            self._pop(at, True)
            self._has_closed = True

    def _pop(self, end: int, is_closed: bool) -> None:
        tag, node = self._open.pop()
        self._open_count[tag] -= 1
        node.end = end
        if not is_closed:
            node.name = "" if node.name and self._text.is_name(node.name) else node.name
        elif len(node.children) == 1 and node.children[0].name == _TEXT:
            node.become_only_child()


def _attribute(match: re.Match[str]) -> Node:
    group = match.lastindex or 0
    return Node(match[1], *match.span(group), ENTITIES.decode(match[group]), is_delimited=True)
