"""Which name each cell of a table has. Text tables, JSON rows, HTML tables and SQL inserts all come here."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from swarmgate.masking.names import singular_words

Cell = TypeVar("Cell")

_LABEL = re.compile(r"""(?:[\W_]{0,3}[^\W\d][\w.'/*`:#%?()&\\-]*+(?: [\w.'/*`:#%?()&-]++){0,5}|[#\d]{0,4})""")
# A table of settings has a column of names and a column of values, which go by these words.
NAME_WORDS = frozenset(
    {"name", "key", "label", "field", "header", "title", "type", "kind", "system", "id", "attribute", "property"}
    | {"setting", "variable", "parameter", "param", "option", "path", "question", "placeholder", "autocomplete"}
)
VALUE_WORDS = frozenset({"value", "val", "answer", "content", "valor", "wert", "valeur"})
_COLUMN_WORDS = frozenset(
    {"user", "username", "login", "account", "host", "url", "role", "created", "updated", "at", "plan", "city"}
    | {"country", "note", "description", "comment", "status", "count", "total", "default", "required", "age"}
)


def last_word(name: str) -> str:
    return "".join(singular_words(name[-40:])[-1:])


def is_label(text: str) -> bool:
    """Whether this could head a column. An index column has no heading."""
    return _LABEL.fullmatch(text) is not None and ": " not in text


def named_cells(
    rows: Sequence[Sequence[Cell]],
    text_of: Callable[[Cell], str],
    is_name: Callable[[str], bool],
    header: Sequence[str] | None = None,
    is_ruled: bool = False,
) -> Iterator[tuple[str, Cell, bool]]:
    """Each cell that has a private name: the name, the cell, and whether the name came from its column.

    Without a `header`, the first row may be one. `is_ruled` says that the table sets its first row apart.
    """
    body = rows
    if header is None and rows:
        first = [text_of(cell) for cell in rows[0]]
        if is_ruled or (all(map(is_label, first)) and len(rows) > 1 and not (len(first) == 2 and first[1].isdigit())):
            header = first
            if is_ruled or len(first) != 2 or heads_a_column(first[1], is_name):
                body = rows[1:]
            elif _is_first_of_pairs(rows, text_of):
                header = None
    columns = [(index, name) for index, name in enumerate(header or ()) if is_name(name)]
    pairs = _label_and_value_columns(header if body is not rows or _is_given(header, rows, text_of) else None, rows)
    for row in body:
        for index, name in columns:
            if index >= len(row):
                break
            if row is not rows[0] or text_of(row[index]) != name:
                yield name, row[index], True
        for label, value in pairs[: len(row) + 16]:
            if max(label, value) < len(row) and is_name(name := text_of(row[label])) and is_label(name):
                yield name, row[value], False


def _is_given(header: Sequence[str] | None, rows: Sequence[Sequence[Cell]], text_of: Callable[[Cell], str]) -> bool:
    return bool(header and rows and header != [text_of(cell) for cell in rows[0]])


def heads_a_column(text: str, is_name: Callable[[str], bool]) -> bool:
    word = last_word(text)
    return is_name(text) or word in NAME_WORDS or word in VALUE_WORDS or word in _COLUMN_WORDS


def _is_first_of_pairs(rows: Sequence[Sequence[Cell]], text_of: Callable[[Cell], str]) -> bool:
    """Two columns whose first row reads as a header and as a pair are pairs if the first column is all labels."""
    return all(row and text_of(row[0]).replace("_", "").replace(" ", "").replace("-", "").isalpha() for row in rows)


def _label_and_value_columns(header: Sequence[str] | None, rows: Sequence[Sequence[Cell]]) -> list[tuple[int, int]]:
    if header is None:
        return [(0, 1)] if rows and len(rows[0]) == 2 else []
    words = [last_word(name) for name in header]
    if values := [index for index, word in enumerate(words) if word in VALUE_WORDS][:4]:
        labels = [index for index, word in enumerate(words) if word in NAME_WORDS][:4] or [0]
        return [(label, value) for label in labels for value in values if label != value]
    if len(words) == 2 or words[:1] in ([""], ["field"], ["setting"]):  # The table has a column for each record.
        return [(0, index) for index, word in enumerate(words) if index and word not in _COLUMN_WORDS | NAME_WORDS]
    return []
