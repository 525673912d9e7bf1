"""Real formatters that render a table, and real ways to nest one text in another."""

import csv
import io
import json
import pprint
import re
import sqlite3
from ast import literal_eval
from collections import namedtuple
from contextlib import closing
from dataclasses import make_dataclass
from datetime import date
from functools import partial
from xml.etree import ElementTree

import yaml
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tabulate import tabulate, tabulate_formats


def _dicts(header, rows):
    return [dict(zip(header, row, strict=True)) for row in rows]


def _identifiers(header):
    return [re.sub(r"\W", "_", name) for name in header]


def _text(cell):
    return "" if cell is None else str(cell)


def _csv(header, rows, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows([header, *rows])
    return output.getvalue()


def _json(shape, **options):
    return lambda header, rows: json.dumps(shape(header, rows), default=str, **options)


def _json_lines(header, rows):
    return "".join(json.dumps(record, default=str) + "\n" for record in _dicts(header, rows))


def _yaml(header, rows, **options):
    return yaml.safe_dump({"records": _dicts(header, rows)}, sort_keys=False, **options)


def _xml(header, rows, style, indent=False, encoding="unicode"):
    root = ElementTree.Element("records")
    for record in _dicts(_identifiers(header), rows):
        element = ElementTree.SubElement(root, "record")
        for name, cell in record.items():
            if style == "elements":
                ElementTree.SubElement(element, name).text = _text(cell)
            elif style == "attributes":
                element.set(name, _text(cell))
            elif style == "named elements":
                ElementTree.SubElement(element, "field", name=name).text = _text(cell)
            else:
                ElementTree.SubElement(element, "field", name=name, value=_text(cell))
    if indent:
        ElementTree.indent(root)
    output = ElementTree.tostring(root, encoding)
    return output if isinstance(output, str) else output.decode()


def _objects(make_class, show):
    def render(header, rows):
        record = make_class("Record", _identifiers(header))
        return show([record(*row) for row in rows])

    return render


def _tabulate(header, rows, style):
    # Tabulate cannot parse a column of booleans that has a gap, so they are given as words.
    rows = [[str(cell).lower() if isinstance(cell, bool) else cell for cell in row] for row in rows]
    return str(tabulate(rows, header, style))


def _by_row(header, rows, style):
    """One table for each record, with the labels in its first column."""
    tables = ([[name, _text(cell)] for name, cell in record.items()] for record in _dicts(header, rows))
    return "\n\n".join(tabulate(each, ["Field", "Value"], style, disable_numparse=True) for each in tables)


def _rich(header, rows, lines):
    table, console = Table(*header, box=lines), Console(file=io.StringIO(), width=400, color_system=None)
    for row in rows:
        table.add_row(*(Text(_text(cell)) for cell in row))
    console.print(table)
    return console.file.getvalue()


def _sqlite_dump(header, rows):
    columns = ", ".join(f"{name} TEXT" if name.isidentifier() else f'"{name}" TEXT' for name in header)
    rows = [[str(cell) if isinstance(cell, date) else cell for cell in row] for row in rows]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE people ({columns})")
        database.executemany(f"INSERT INTO people VALUES ({', '.join('?' * len(header))})", rows)
        return "\n".join(database.iterdump())


_JSON_SHAPES = {
    "records": _dicts,
    "columns and rows": lambda header, rows: {"columns": header, "rows": rows, "count": len(rows)},
    "header row": lambda header, rows: {"values": [header, *rows]},
    "pairs as lists": lambda header, rows: [list(record.items()) for record in _dicts(header, rows)],
    "pairs as objects": lambda header, rows: [
        [{"name": name, "value": cell} for name, cell in record.items()] for record in _dicts(header, rows)
    ],
}
_JSON_LAYOUTS = {"": {}, " compact": {"separators": (",", ":")}, " indented": {"indent": 2, "ensure_ascii": False}}
_RICH_LINES = {"default": box.HEAVY_HEAD, "ascii": box.ASCII, "simple": box.SIMPLE, "unruled": None}

# Each takes a header and rows, and gives a text.
FORMATS = {
    "csv/excel": _csv,
    "csv/unix": partial(_csv, dialect="unix"),
    "csv/tab": partial(_csv, dialect="excel-tab"),
    "csv/semicolon": partial(_csv, delimiter=";", lineterminator="\n"),
    "csv/pipe": partial(_csv, delimiter="|", lineterminator="\n"),
    "csv/quoted text": partial(_csv, quoting=csv.QUOTE_NONNUMERIC),
    **{
        f"json/{name}{layout}": _json(shape, **options)
        for name, shape in _JSON_SHAPES.items()
        for layout, options in _JSON_LAYOUTS.items()
    },
    "json/lines": _json_lines,
    "yaml/block": _yaml,
    "yaml/unicode": partial(_yaml, allow_unicode=True, indent=4),
    "yaml/flow": partial(_yaml, default_flow_style=None),
    "xml/elements": partial(_xml, style="elements"),
    "xml/elements indented": partial(_xml, style="elements", indent=True, encoding="us-ascii"),
    "xml/attributes": partial(_xml, style="attributes"),
    "xml/named elements": partial(_xml, style="named elements", indent=True),
    "xml/attribute pairs": partial(_xml, style="attribute pairs"),
    "python/dicts": lambda header, rows: repr(_dicts(header, rows)),
    "python/dicts pprint": lambda header, rows: pprint.pformat(_dicts(header, rows), sort_dicts=False),
    "python/tuples": lambda header, rows: repr([tuple(row) for row in (header, *rows)]),
    "python/tuples pprint": lambda header, rows: pprint.pformat([tuple(row) for row in (header, *rows)]),
    "python/dataclasses": _objects(make_dataclass, repr),
    "python/dataclasses pprint": _objects(make_dataclass, pprint.pformat),
    "python/namedtuples": _objects(namedtuple, repr),
    # The two formats that are left out escape nothing, so they write broken HTML and LaTeX.
    **{
        f"tabulate/{style}": partial(_tabulate, style=style)
        for style in tabulate_formats
        if style not in ("unsafehtml", "latex_raw")
    },
    **{f"by row/{style}": partial(_by_row, style=style) for style in ("github", "psql", "simple", "html")},
    **{f"rich/{name}": partial(_rich, lines=lines) for name, lines in _RICH_LINES.items()},
    "sql/sqlite dump": _sqlite_dump,
}


class _BlockDumper(yaml.SafeDumper):
    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_BlockDumper.add_representer(str, _BlockDumper.represent_str)


def _in_element(text):
    element = ElementTree.Element("output")
    element.text = text
    return ElementTree.tostring(element, "unicode")


def _from_cell(text):
    _, (_, cell) = csv.reader(io.StringIO(text, newline=""), strict=True)
    return cell


_FENCE = "The query returned this:\n\n````\n", "\n````\n\nThat is all of it.\n"

# Each has a function that nests a text, and one that takes it out again with a real parser.
NESTINGS = {
    "JSON string": (lambda text: json.dumps({"ok": True, "output": text}), lambda text: json.loads(text)["output"]),
    "repr string": (lambda text: repr({"code": 0, "stdout": text}), lambda text: literal_eval(text)["stdout"]),
    "YAML scalar": (
        lambda text: yaml.dump({"output": text, "step": 3}, Dumper=_BlockDumper, allow_unicode=True),
        lambda text: yaml.safe_load(text)["output"],
    ),
    "XML text": (_in_element, lambda text: ElementTree.fromstring(text).text),
    "CSV cell": (lambda text: _csv(["job", "output"], [[7, text]]), _from_cell),
    "code fence": (lambda text: text.join(_FENCE), lambda text: text.removeprefix(_FENCE[0]).removesuffix(_FENCE[1])),
}
