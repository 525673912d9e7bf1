"""Reads the tables in a browser's accessibility tree, where each row and each cell has a line of its own.

The tree repeats a cell's text: in the name of its row, and in the links and inputs that the cell holds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from swarmgate.masking.readers.grid import named_cells
from swarmgate.masking.readers.text import NamedValue, Span, Text

_PART = re.compile(
    r"""^(?P<indent>[ ]*+)-[ ]'?(?P<role>[\w/]++)(?:[ ]"(?P<name>(?:[^"\\\n]|\\.)*+)")?"""
    r"""(?:[ ]\[[^\]\n]{1,64}\])*+'?(?::[ ]"?(?P<text>[^\r\n]*[^"\r\n]))?""",
    re.MULTILINE,
)
_ROW = re.compile(r"- '?row\b")
_CELLS = ("cell", "gridcell", "columnheader", "rowheader")


@dataclass
class _Cell:
    text: str
    is_heading: bool
    spans: list[Span]  # Its text stands in each of these.


@dataclass
class _Table:
    indent: int
    rows: list[list[_Cell]] = field(default_factory=list)
    rest_of_row: Span = (0, 0)  # This part of the last row's name belongs to the cells that are yet to come.


def _tables(source: str) -> Iterator[_Table]:
    open_tables: list[_Table] = []
    for part in _PART.finditer(source):
        indent, role, group = len(part["indent"]), part["role"], "text" if part["name"] is None else "name"
        while open_tables and indent <= open_tables[-1].indent:
            yield open_tables.pop()
        if role in ("table", "grid", "treegrid"):
            open_tables.append(_Table(indent))
        elif not open_tables:
            continue
        elif role == "row":
            open_tables[-1].rows.append([])
            open_tables[-1].rest_of_row = part.span("name") if part["name"] else (0, 0)
        elif (table := open_tables[-1]).rows and role in _CELLS:
            cell = _Cell(part[group] or "", role == "columnheader", [part.span(group)] if part[group] else [])
            start, end = table.rest_of_row
            if cell.text and source.startswith(cell.text, start, end):
                cell.spans.append((start, start + len(cell.text)))
                table.rest_of_row = start + len(cell.text) + 1, end
            table.rows[-1].append(cell)
        elif table.rows and table.rows[-1] and (cell := table.rows[-1][-1]).text:
            at = source.rfind(cell.text, *part.span(group)) if part[group] else -1
            cell.spans += [(at, at + len(cell.text))] if at >= 0 else []
    yield from open_tables


def read(text: Text) -> Iterator[NamedValue]:
    if not _ROW.search(text.source):
        return
    for table in _tables(text.source):
        rows = [row for row in table.rows if row]
        has_headings = bool(rows) and all(cell.is_heading for cell in rows[0])
        for name, cell, _ in named_cells(rows, lambda cell: cell.text, text.is_name, is_ruled=has_headings):
            yield from (NamedValue((name,), *span, cell.text, is_delimited=True) for span in cell.spans)
