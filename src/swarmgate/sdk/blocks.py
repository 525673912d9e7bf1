"""Blocks that are rendered for a person. Each is a function of rows that are already stripped and redacted."""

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
    type: str
    render: Callable[[Rows], str]
    fields: tuple[str, ...] = ()  # those that it uses, so that a mistyped or hidden one is caught at the start

    def text(self, rows: Rows) -> str:
        return passthrough(self.type, self.render(rows))


def passthrough(type: str, body: str) -> str:
    return f'<ui_passthrough type="{type}">\n{escape_text(body)}\n</ui_passthrough>'


def _at(row: Any, path: str) -> Any:
    for step in path.split("."):
        row = row.get(step) if isinstance(row, dict) else None
    return row


def _line(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split())


def table(*columns: str) -> Block:
    """A Markdown table of these fields, or of all."""

    def cell(value: Any) -> str:
        return re.sub(r"[\\|`*]|(?<=\])\(|\[(?!REDACTED:)", r"\\\g<0>", _line(value))

    def render(rows: Rows) -> str:
        names = columns or tuple(rows[0])
        lines = [names, ["---"] * len(names), *([cell(_at(row, name)) for name in names] for row in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    return Block("markdown", render, columns)


def mermaid(source: str, target: str, label: str | None = None) -> Block:
    """A flowchart with one arrow for each row, from the value of one field to that of another."""

    def quoted(value: Any) -> str:
        return '"' + re.sub(r"[^\w .,:/@\[\]-]", lambda char: f"#{ord(char[0])};", _line(value) or " ") + '"'

    def render(rows: Rows) -> str:
        nodes: dict[str, int] = {}
        lines = ["flowchart LR"]
        for row in rows:
            start, end = (
                f"n{nodes.setdefault(text, len(nodes))}[{text}]"
                for text in (quoted(_at(row, each)) for each in (source, target))
            )
            lines.append(f"  {start} -->{f'|{quoted(_at(row, label))}|' if label else ''} {end}")
        return "\n".join(lines)

    return Block("mermaid", render, (source, target, *([label] if label else [])))


def chart(x: str, y: str, kind: Literal["bar", "line"] = "bar") -> Block:
    """An ECharts option."""

    def render(rows: Rows) -> str:
        axis = {"type": "category", "data": [_line(_at(row, x)) for row in rows]}
        series = {"type": kind, "name": y, "data": [_at(row, y) for row in rows]}
        option = json.dumps({"xAxis": axis, "yAxis": {"type": "value"}, "series": [series]})
        return option.replace("<", "\\u003c").replace("&", "\\u0026")

    return Block("echarts", render, (x, y))


def summary(render: Callable[[Rows], str]) -> Block:
    """A sentence of your own about the rows."""
    return Block("summary", render)
