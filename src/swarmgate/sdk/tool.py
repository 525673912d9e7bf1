"""A tool, and a call to it as middleware sees it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from pydantic import ValidationError

from swarmgate.catalogue.verbs import annotations_for
from swarmgate.config.policy import Verb
from swarmgate.config.state import Declared, arguments_in
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json
from swarmgate.sdk.context import Context
from swarmgate.sdk.handler import Function, Handler, Returns
from swarmgate.sdk.workflow import Gate

_KEYS = ("reads", "writes", "needs", "blind", "complete", "error_is_read")


class Options(TypedDict, total=False):
    name: str
    returns: Returns
    reads: Sequence[str]
    writes: Sequence[str]
    needs: Sequence[str]
    blind: bool
    complete: bool
    error_is_read: bool
    state: Mapping[str, Mapping[str, Any]]  # marks and dependencies, as under `state` in swarmgate.yaml
    gate: Gate


@dataclass
class ToolCall:
    tool: str
    verb: Verb
    arguments: Json  # validated; middleware may change them
    context: Context


Proceed = Callable[[], Awaitable[Any]]
Middleware = Callable[[ToolCall, Proceed], Awaitable[Any]]


class Tool(Handler):
    def __init__(self, function: Function, verb: Verb, options: Options) -> None:
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(
                f"{unknown.pop()} is not an option of a tool. They are: {', '.join(Options.__annotations__)}"
            )
        super().__init__(function, options.get("name"), options.get("returns"))
        self.verb = verb
        self.gate = options.get("gate")
        meta: Json = {}
        if declared := {key: value for key, value in options.items() if key in (*_KEYS, "state")}:
            meta[eras.STATE] = self._checked(declared)
        if self.gate:
            meta[eras.GATE] = self.gate.to_json()
        if self.presenter:
            meta[eras.FIELDS] = list(self.presenter.fields)
        self.listed = {"name": self.name, "description": self.description, "inputSchema": self.schema}
        self.listed |= {"annotations": annotations_for(verb)} | ({"_meta": meta} if meta else {})

    def _checked(self, declared: Json) -> Json:
        try:
            keys = Declared.model_validate(declared)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise TypeError(f"{self.name}: {error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}") from None
        if keys.writes and self.verb == "query":
            raise TypeError(f"{self.name} writes, so it is an action or a mutation and not a query")
        for text in (*keys.reads, *keys.writes, *keys.needs):
            if any(argument.steps[0] not in self.schema["properties"] for argument in arguments_in(text)):
                raise TypeError(f"the key {text} names no argument of {self.name}")
        return keys.model_dump(mode="json", exclude_unset=True)
