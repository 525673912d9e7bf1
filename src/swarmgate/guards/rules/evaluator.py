"""Evaluates the conditions of some rules on one call. It runs both in the gateway and in the worker."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from swarmgate.config.conditions import HELPER_NAMES, SIZE, TEXT_FUNCTIONS, compile_condition
from swarmgate.guards.rules.numbers import Numbers, Rounded

Sources = tuple[tuple[str | None, str | None], ...]  # These are the `when` and the `unless` of each rule.
# It says whether a rule matches. A text says why the rule could not be evaluated, which counts as a match. That text
# may quote an argument, so it is never shown to an agent or recorded.
Match = bool | str

logging.getLogger("cel").setLevel(logging.CRITICAL)  # It would log each helper's error, which may quote an argument.


def _on_text(function: Callable[..., Any], text: object, *more: object) -> Any:
    if not isinstance(text, str):  # The library would join a list's items, or a map's keys, into a text.
        raise ValueError("it takes a text")
    return function(text, *more)


def _function(name: str) -> Callable[..., Any]:
    if name in TEXT_FUNCTIONS:
        from cel.stdlib import STDLIB_FUNCTIONS

        return partial(_on_text, STDLIB_FUNCTIONS[name])
    from swarmgate.guards.rules.helpers import HELPERS

    return HELPERS[name]


class Evaluator:
    def __init__(self, sources: Sources) -> None:
        from cel import Context

        compiled = [[compile_condition(text) if text else None for text in pair] for pair in sources]
        self._programs = [[each and each.program for each in pair] for pair in compiled]
        used = {name for pair in compiled for each in pair if each for name in each.functions}
        functions = {name: _function(name) for name in used.intersection((*HELPER_NAMES, *TEXT_FUNCTIONS))}
        self._context = Context(functions=functions | {SIZE: len})
        self._numbers = [Numbers(filter(None, pair)) for pair in compiled]
        self._all_numbers = Numbers(each for pair in compiled for each in pair if each)
        self._given: dict[str, Any] = {}  # Converting a value costs more than a condition, and few change each call.

    def run(self, variables: dict[str, Any]) -> list[Match]:
        """`variables` must have each one that the conditions use, with `now` in seconds."""
        context, given = self._context, self._given
        try:
            for name, value in variables.items():
                if name == "args":  # Python takes 1 and true for equal, so arguments are never compared.
                    context.add_variable(name, value)
                elif given.get(name) != value:
                    context.add_variable(name, datetime.fromtimestamp(value, UTC) if name == "now" else value)
                    given[name] = value
        except ValueError:
            return ["a value is one that CEL cannot hold, such as a number of 400 digits"] * len(self._programs)
        matches = [self._match(*pair) for pair in self._programs]
        if not self._all_numbers.may_be_misread(arguments := variables.get("args", {})):
            return matches
        return [match or self._misreading(index, arguments) for index, match in enumerate(matches)]

    def _match(self, when: Any, unless: Any) -> Match:
        try:
            holds = when.execute(self._context) if when else True
            if holds is True and unless:
                holds = not excused if type(excused := unless.execute(self._context)) is bool else None
            return holds if type(holds) is bool else "the condition gives neither true nor false"
        except KeyError as absent:
            return f"{absent} is absent"
        except Exception as error:
            return str(error)[:300] or type(error).__name__

    def _misreading(self, index: int, arguments: dict[str, Any]) -> Match:
        """Why a rule that did not match may only have misread a number, or False."""
        try:
            retyped = self._numbers[index].retyped(arguments)
        except Rounded:
            return "a number is too large to be compared exactly"
        if retyped is None:
            return False
        self._context.add_variable("args", retyped)
        return self._match(*self._programs[index]) is True and "it compares a text with a number"
