"""Reads SQL: the rows of `INSERT` and `COPY` under their columns, and the password clauses of account statements.

A dump often lists no columns in its inserts, so they are taken from the table's `CREATE TABLE` in the same text.
"""

import re
from collections.abc import Iterator

from swarmgate.masking.embedded import Container
from swarmgate.masking.readers.grid import named_cells
from swarmgate.masking.readers.text import NamedValue, Place, Span, Text

_NAME = r"""(?:"[^"\n]{1,128}+"|`[^`\n]{1,128}+`|\[[^\]\n]{1,128}+\]|[\w$]{1,128}+)"""
_STATEMENT = re.compile(
    r"\b(?:(?P<create>CREATE\s++(?:\w++\s++){0,2}?TABLE(?:\s++IF\s++NOT\s++EXISTS)?)|(?P<copy>COPY)"
    rf"|(?:INSERT|REPLACE)(?:\s++(?:OR\s++\w++|IGNORE))?(?:\s++INTO)?)\s++(?:{_NAME}\.){{0,2}}(?P<table>{_NAME})\s*+",
    re.IGNORECASE,
)
# Standard SQL doubles a quote, and MySQL puts a backslash before it. Whichever reading ends the value is taken.
_STRING = r"""'[^']*+(?:''[^']*+)*+(?:'(?=\s*+(?:[,):|]|\Z)|\s)|\Z)|'(?:[^'\\]++|\\[\s\S]|'')*+'?|"[^"]*+"?"""
_FLAT = rf"""[^()'",]++|{_STRING}"""
_VALUE = re.compile(rf"\s*+((?:{_FLAT}|\((?:{_FLAT}|,|\((?:{_FLAT}|,|\([^()]*+\))*+\)?)*+\)?)*+)")
_LITERAL = re.compile(rf"(?:[A-Za-z_]\w{{0,16}}[( ]?)?({_STRING})")
_COLUMN = re.compile(rf"(?:\s|--[^\n]*+)*+({_NAME})")
_CONSTRAINT = re.compile(
    r"PRIMARY|FOREIGN|UNIQUE|CHECK|CONSTRAINT|(?:FULLTEXT|KEY|INDEX)(?=\s++(?:`|KEY|\w++\s*+\(\D))", re.I
)
_VALUES = re.compile(r"\s*+(?:OVERRIDING \w+ VALUE\s++)?VALUES?\s*+", re.IGNORECASE)
_NEXT_ROW = re.compile(r"(?:\s*+,\s*+|[^\n\]]{0,256}+\]\s++\[parameters: \[?)(?=\()")  # SQLAlchemy's errors list one.
_COPY_ROWS = re.compile(r"\s*+FROM\s++stdin[^\n]*+\n", re.IGNORECASE)
_COPY_CELL = re.compile(r"(?:^|(?<=\t))[^\t\r\n]*+", re.MULTILINE)
_CLAUSE = re.compile(
    r"(?:(?<=PASSWORD)[ ]?\(|(?i:(?<=password)\s++|(?<=identified by)\s++(?:password\s++)?"
    r"""|(?<=identified with)\s++\S++\s++(?:by|as)\s++))[EN]?(?:'(?![' ])((?:[^'\n]++|'')*+)|"(?![" ])([^"\n]*+))"""
    r"|(?<=IDENTIFIED BY)[ ]++(?!PASSWORD|RANDOM|VALUES)(\w[\w$#]*+)"  # Oracle needs no quotes.
)
_ACCOUNT = re.compile(r"(?i:\b(?:user|role|login|grant)\b)[^;]{0,200}\Z|(?:IDENTIFIED (?:BY|WITH)|(?i:password))\Z")


def read(text: Text) -> Iterator[NamedValue]:
    source = text.source
    for at in text.mentions:
        if (clause := _CLAUSE.match(source, at + 1)) and _ACCOUNT.search(source, max(at - 200, 0), at + 1):
            group = clause.lastindex or 0
            yield NamedValue(("password",), *clause.span(group), clause[group], text.place_at(at), True)
    if "(" in source:
        yield from _rows(text)


def _rows(text: Text) -> Iterator[NamedValue]:
    source, at = text.source, 0
    columns_of: dict[str, list[str]] = {}
    while statement := _STATEMENT.search(source, at):
        at, table = statement.end(), _unquoted(statement["table"]).lower()
        if text.container_of(statement.start()) in (Container.STRING, Container.ELEMENT):
            continue
        header = columns_of.get(table)
        if source.startswith("(", at):
            listed, at = _tuple(source, at)
            names = (_COLUMN.match(source, *cell) for cell in listed)
            header = [
                _unquoted(each[1]) for each in names if each and not (statement["create"] and _is_constraint(each))
            ]
        if statement["create"]:
            columns_of[table] = header or []
            continue
        rows, at = _copied_rows(text, at) if statement["copy"] else _inserted_rows(source, at)
        for name, cell, _ in named_cells(
            rows, lambda cell: source[cell[0] : cell[1]].strip("'"), text.is_name, header or []
        ):
            yield _value(source, name, cell, is_copied=bool(statement["copy"]))


def _is_constraint(column: re.Match[str]) -> bool:
    found = _CONSTRAINT.match(column.string, column.start(1))
    return found is not None and found.end() == column.end(1)


def _unquoted(name: str) -> str:
    return name.strip('"`[]')


def _tuple(source: str, start: int) -> tuple[list[Span], int]:
    """The items between the bracket at `start` and its partner, and where they end."""
    items = []
    while value := _VALUE.match(source, start + 1):
        items.append((value.start(1), value.start(1) + len(value[1].rstrip())))
        if not source.startswith(",", start := value.end()):
            break
    return items, min(start + 1, len(source))


def _inserted_rows(source: str, at: int) -> tuple[list[list[Span]], int]:
    rows, before = [], _VALUES.match(source, at)
    while before and source.startswith("(", before.end()):
        row, at = _tuple(source, before.end())
        rows.append(row)
        before = _NEXT_ROW.match(source, at)
    return rows, at


def _copied_rows(text: Text, at: int) -> tuple[list[list[Span]], int]:
    source, rows = text.source, []
    if opening := _COPY_ROWS.match(source, at, at + 256):
        at = opening.end()
        while at < len(source) and not source.startswith("\\.", at):
            end = text.line_end(at)
            rows.append([cell.span() for cell in _COPY_CELL.finditer(source, at, end)])
            at = end + 1
    return rows, at


def _value(source: str, name: str, cell: Span, is_copied: bool) -> NamedValue:
    raw = source[cell[0] : cell[1]]
    if is_copied:
        return NamedValue((name,), *cell, raw, is_delimited=True)
    if not (literal := _LITERAL.match(raw)):
        return NamedValue((name,), *cell, raw, Place.CODE)
    quote, start = literal[1][0], cell[0] + literal.start(1) + 1
    body = literal[1][1:-1] if literal[1].endswith(quote, 1) else literal[1][1:].partition("\n")[0]
    return NamedValue((name,), start, start + len(body), body.replace(quote * 2, quote), is_delimited=True)
