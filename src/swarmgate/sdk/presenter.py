"""Presenters: from whatever a handler returned to the blocks that an agent reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from copy import deepcopy
from itertools import islice
from typing import Any

from pydantic import BaseModel

from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import escape_text
from swarmgate.sdk.audience import Audience
from swarmgate.sdk.blocks import Block, Rows, passthrough
from swarmgate.sdk.model import Model, fields_of

Suggest = Callable[[Json], Mapping[str, str]]

REDACTED = "[REDACTED:custom]"  # the gateway's own marker, so that it refuses to have one written back


class Presenter:
    def __init__(
        self,
        model: type[Model],
        *,
        rules: Sequence[str] = (),
        limit: int | None = None,
        redact: Sequence[str] = (),
        nested: Mapping[str, "Presenter"] | None = None,
        blocks: Sequence[Block] = (),
        suggest: Suggest | None = None,
    ) -> None:
        """`suggest` maps one shown item to the tools worth calling next, each with its reason."""
        if not (isinstance(model, type) and issubclass(model, Model)):
            raise TypeError(f"{model!r} must be a swarmgate.sdk.Model")
        if isinstance(rules, str) or isinstance(redact, str) or (limit is not None and limit < 1):
            raise TypeError("rules and redact are lists, and limit is at least 1")
        self.model, self._limit, self._blocks, self._suggest = model, limit, blocks, suggest
        self._redact = [path.replace("[*]", "") for path in redact]
        self._nested = dict(nested or {})
        self.fields = fields_of(model)
        for path in (*self._redact, *self._nested, *(name for block in blocks for name in block.fields)):
            if path not in self.fields:
                raise TypeError(f"{model.__name__} shows no field {path!r}. It shows: {', '.join(self.fields)}")
        self._own_rules = list(rules)
        for name, inner in self._nested.items():
            if "." in name or any(f"{name}.{path}" not in self.fields for path in inner.fields):
                raise TypeError(f"nested[{name!r}] must present the model that this field of {model.__name__} holds")
            kept = {f"{name}.{path}" for path in inner.fields}
            self.fields = {p: text for p, text in self.fields.items() if p in kept or not p.startswith(f"{name}.")}
            self._own_rules += inner._own_rules
        described = (f"{path}: {text}" for path, text in self.fields.items() if text)
        self.rules = list(dict.fromkeys([*self._own_rules, *described]))

    def present(self, value: Any, audience: Audience) -> list[str]:
        many = _is_many(value)
        items, notices = self._cut(value if many else [value], "items")
        rows = [
            self.model.model_validate(item).model_dump(mode="json", by_alias=False, warnings="error") for item in items
        ]
        rows = [self._shape(row, notices) for row in rows]
        texts = [encode(rows if many else rows[0]).decode()]
        texts += [passthrough("summary", notice) for notice in dict.fromkeys(notices)]
        if self._blocks or self._suggest or self._nested:
            rows = audience.masked(rows) if many else [audience.masked(rows[0])]
        texts += [block.text(deepcopy(rows)) for block in self._blocks if rows]
        suggestions = [f"{audience.tool_name(tool)}: {reason}" for tool, reason in self._suggestions(rows)]
        for tag, lines in (("domain_rules", self.rules), ("action_suggestions", suggestions)):
            if lines:
                listed = (f"- {escape_text(' '.join(line.split()))}" for line in dict.fromkeys(lines))
                texts.append("\n".join([f"<{tag}>", *listed, f"</{tag}>"]))
        return texts

    def _cut(self, items: Any, what: str) -> tuple[list[Any], list[str]]:
        taken = list(islice(items, self._limit and self._limit + 1))
        if self._limit is None or len(taken) <= self._limit:
            return taken, []
        total = f"of {len(items)} {what}" if isinstance(items, Sized) else f"{what}; there are more"
        return taken[:-1], [f"Showing the first {self._limit} {total}. Narrow the request to see the rest."]

    def _shape(self, row: Json, notices: list[str]) -> Json:
        for name, inner in self._nested.items():
            if isinstance(row[name], list):
                items, cut = inner._cut(row[name], name)
                notices += cut
                row[name] = [inner._narrow(item, notices) for item in items]
            else:
                row[name] = inner._narrow(row[name], notices)
        for path in self._redact:
            _redact(row, path.split("."))
        return row

    def _narrow(self, item: Any, notices: list[str]) -> Any:
        """A nested presenter's model may show less than the field's own."""
        return None if item is None else self._shape(_only(item, self.fields, ""), notices)

    def _suggestions(self, rows: Rows) -> Iterator[tuple[str, str]]:
        for row in rows:
            yield from self._suggest(deepcopy(row)).items() if self._suggest else ()
            for name, inner in self._nested.items():
                value = row[name] if isinstance(row[name], list) else [row[name]]
                yield from inner._suggestions([each for each in value if isinstance(each, dict)])


def _is_many(value: Any) -> bool:
    single = isinstance(value, Mapping | BaseModel | str | bytes) or hasattr(value, "_fields")  # a row is a tuple too
    return not single and hasattr(value, "__iter__")


def _only(value: Any, fields: Mapping[str, object], prefix: str) -> Any:
    if isinstance(value, list):
        return [_only(item, fields, prefix) for item in value]
    if not isinstance(value, dict) or not any(path.startswith(prefix) for path in fields):
        return value
    return {name: _only(item, fields, f"{prefix}{name}.") for name, item in value.items() if prefix + name in fields}


def _redact(value: Any, steps: list[str]) -> None:
    if isinstance(value, list):
        for item in value:
            _redact(item, steps)
    elif isinstance(value, dict):
        if steps[0] in value and len(steps) == 1:
            value[steps[0]] = None if value[steps[0]] is None else REDACTED
        elif steps[0] in value:
            _redact(value[steps[0]], steps[1:])
        for item in value.values():  # a mapping of models, or a model that holds its own kind
            _redact(item, steps)
