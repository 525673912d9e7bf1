"""Gives the cells of nested lists the names of their columns, as in `{"columns": ["phone"], "rows": [["555"]]}`.

Every database's API has its own layout. So this goes by what they share: a list of columns, and near it lists of that
width.
"""

from collections.abc import Iterator

from swarmgate.masking.readers.grid import is_label, last_word, named_cells
from swarmgate.masking.readers.nodes import Node
from swarmgate.masking.readers.text import Place, Text

Rows = list[list[Node]]
Header = list[str]

# A list of columns goes by a name that ends in one of these words, and a single row by one of the next.
_HEADER_WORDS = frozenset({"column", "col", "field", "header", "heading", "name", "key", "schema", "type", "meta"})
_HEADER_WORDS |= {"data", "metadata", "info", "description"}
_ROW_WORDS = frozenset({"row", "value", "record"})
_COLUMN_NAME_KEYS = frozenset({"name", "column_name", "columnname", "column", "field", "label", "text"})
_NEAR = 64  # Columns without a name of their own head only the rows that start within this many characters.


def name_cells(text: Text, containers: list[Node]) -> None:
    """Rows take their names from columns beside them, else from the last or the next of their width, else their first.

    The containers are in the order of the text.
    """
    tables = {each: runs for each in containers if (runs := list(_runs_of_rows(each)))}
    if not tables:
        return
    headers = {each: header for each in containers if (header := _header_of(each))}
    parents = {child: each for each in containers for child in each.children if child.children}
    named = {each: header for each, header in reversed(headers.items()) if each.name is not None}
    beside = {parents.get(each): header for each, header in named.items()}
    by_width = {len(header): header for header in named.values()}
    unnamed: Node | None = None
    cells: list[tuple[str, Node, bool]] = []
    for container in containers:
        if container in named:
            by_width[len(named[container])] = named[container]
            continue
        if any(map(text.is_name, headers.get(container, ()))):
            unnamed = container
        for rows in tables.get(container, ()):
            header, width = beside.get(parents.get(container)), len(rows[0])
            if not header or len(header) < width:
                if text.is_code(rows[0][0].start):  # Lists in code look like headers and rows only by chance.
                    continue
                header = by_width.get(width) if container in parents else None
                if unnamed and parents.get(unnamed) is parents.get(container) and len(headers[unnamed]) == width:
                    header = headers[unnamed] if 0 <= container.start - unnamed.end < _NEAR else header
            if header or len(rows) > 1:
                cells += named_cells(rows, _text_of, text.is_name, header)
    for name, cell, _ in cells:
        cell.rename(name)


def _text_of(cell: Node) -> str:
    """A cell may be wrapped in an object of one member, which says its type."""
    return cell.children[0].value if len(cell.children) == 1 else cell.value


def _heading_of(column: Node) -> str:
    """A column may be described by an object with a name, or by a list that starts with one."""
    described = (each for each in column.children if each.name is None or each.name.lower() in _COLUMN_NAME_KEYS)
    return next(described, column).value


def _header_of(node: Node) -> Header | None:
    if not node.is_list:
        return None
    if node.name is None:
        labels = [cell.value for cell in node.children]
        return labels if all(labels) and all(map(is_label, labels)) else None
    if last_word(node.name) not in _HEADER_WORDS or node.name.lower() == "data":  # Only `metaData` holds columns.
        return None
    labels = [_heading_of(column) for column in node.children]
    return labels if all(labels) else None


def _cells_of(row: Node) -> list[Node] | None:
    """A row is a list, or a small object that wraps one. A call's arguments are none."""
    if row.name is not None or row.place is Place.CODE:
        return None
    if row.is_list:
        return row.children
    return next((each.children for each in row.children if each.is_list), None) if len(row.children) <= 2 else None


def _runs_of_rows(container: Node) -> Iterator[Rows]:
    """Each run of lists that follow one another. A single row may also stand under a name such as `values`."""
    run: Rows = []
    for child in container.children:
        if cells := _cells_of(child):
            run.append(cells)
        elif run:
            yield run
            run = []
    if run:
        yield run
    elif container.is_list and not container.children[0].is_list and last_word(container.name or "") in _ROW_WORDS:
        yield [container.children]
