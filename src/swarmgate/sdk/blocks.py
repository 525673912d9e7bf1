"""Blocks that are rendered for a person, such as tables and charts.

Each is drawn from rows that have already lost their undeclared fields and been redacted.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import escape_text

Rows = list[Json]


@dataclass(frozen=True)
class Block:
    """A rendering of a result's rows, which the agent is asked to pass on to a person."""

    type: str
    render: Callable[[Rows], str]
    # The fields that the block uses are named, so that a mistyped or hidden one is caught at startup.
    fields: tuple[str, ...] = ()

    def text(self, rows: Rows) -> str:
        return passthrough(self.type, self.render(rows))


def passthrough(type: str, body: str) -> str:
    return f'<ui_passthrough type="{type}">\n{escape_text(body)}\n</ui_passthrough>'


def _value_at(row: Any, path: str) -> Any:
    for step in path.split("."):
        row = row.get(step) if isinstance(row, dict) else None
    return row


def _one_line(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split())


def table(*columns: str) -> Block:
    """A Markdown table of the named fields, or of all fields if none is named."""

    def cell(value: Any) -> str:
        return re.sub(r"[\\|`*]|(?<=\])\(|\[(?!REDACTED:)", r"\\\g<0>", _one_line(value))

    def render(rows: Rows) -> str:
        names = columns or tuple(rows[0])
        lines = [names, ["---"] * len(names), *([cell(_value_at(row, name)) for name in names] for row in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return Block("markdown", render, columns)


def mermaid(source: str, target: str, label: str | None = None) -> Block:
    """A flowchart with one arrow for each row, from the value of one field to that of another."""

    def quoted(value: Any) -> str:
        return '"' + re.sub(r"[^\w .,:/@\[\]-]", lambda char: f"#{ord(char[0])};", _one_line(value) or " ") + '"'

    def render(rows: Rows) -> str:
        nodes: dict[str, int] = {}
        lines = ["flowchart LR"]
        for row in rows:
            start, end = (
                f"n{nodes.setdefault(text, len(nodes))}[{text}]"
                for text in (quoted(_value_at(row, each)) for each in (source, target))
            )
            lines.append(f"  {start} -->{f'|{quoted(_value_at(row, label))}|' if label else ''} {end}")
        return "\n".join(lines)

    return Block("mermaid", render, (source, target, *([label] if label else [])))


def chart(x: str, y: str, kind: Literal["bar", "line"] = "bar") -> Block:
    """A bar or line chart of the field `y` over the field `x`, written as an ECharts option."""

    def render(rows: Rows) -> str:
        axis = {"type": "category", "data": [_one_line(_value_at(row, x)) for row in rows]}
        series = {"type": kind, "name": y, "data": [_value_at(row, y) for row in rows]}
        option = json.dumps({"xAxis": axis, "yAxis": {"type": "value"}, "series": [series]})
        return option.replace("<", "\\u003c").replace("&", "\\u0026")

    return Block("echarts", render, (x, y))


def summary(render: Callable[[Rows], str]) -> Block:
    """A sentence of your own about the rows."""
    return Block("summary", render)
