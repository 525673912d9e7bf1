"""Finds the arguments on which CEL would give a verdict that the rule's author did not mean.

CEL rounds a whole number of more than 64 bits, and compares a whole number with a decimal one only to 53 bits. It also
calls `"22" == 22` false, so a rule that is written for the wrong type would never match.
"""

import re
from collections.abc import Iterable
from typing import Any

from swarmgate.config.conditions import Condition
from swarmgate.protocol.jsonrpc import Json

_NUMERAL = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d{1,19})?", re.ASCII)
_LARGEST_EXACT_DECIMAL = 2**53


class Rounded(Exception):
    """A number cannot be compared exactly."""


def _number_in(text: str) -> int | float | None:
    numeral = _NUMERAL.fullmatch(text)
    return None if not numeral else float(text) if numeral[1] else int(text)


class Numbers:
    """The numbers that some conditions spell out, as numbers and as texts."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        conditions = list(conditions)
        self._reads_all = any(each.reads_all_arguments for each in conditions)
        self._arguments = {name for each in conditions for name in each.arguments}
        self._numbers = {number for each in conditions for number in each.numbers}
        self._texts = {text for each in conditions for text in each.texts}
        self._as_texts = {number: text for text in self._texts if (number := _number_in(text)) is not None}
        self._has_large_number = any(number >= _LARGEST_EXACT_DECIMAL for number in self._numbers)

    def may_be_misread(self, arguments: Json) -> bool:
        """A quick look, which can serve many rules at once. If it is false, `retyped` finds nothing for any of them.

        It must cover every case of `_retyped`, which a property test in `test_numbers.py` checks.
        """
        read: Iterable[Any] = arguments.values() if self._reads_all else map(arguments.get, self._arguments)
        for value in read:
            kind = type(value)
            if kind is str:
                if _NUMERAL.fullmatch(value):
                    return True
            elif kind is int or kind is float:
                if value in self._as_texts or abs(value) >= _LARGEST_EXACT_DECIMAL:
                    return True
            elif kind is dict or kind is list:
                return True
        return False

    def retyped(self, arguments: Json) -> Json | None:
        """The arguments, with each number in the type in which the conditions spell it. None if that changes nothing.

        Raises `Rounded`.
        """
        read = arguments if self._reads_all else {name: arguments[name] for name in self._arguments & arguments.keys()}
        retyped: Json = self._retyped(read)
        return None if retyped == read else retyped

    def _retyped(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            number = _number_in(value) if self._numbers and value not in self._texts else None
            return number if number is not None and abs(float(number)) in self._numbers else value
        if kind is dict:
            return {name: self._retyped(each) for name, each in value.items()}
        if kind is list:
            return [self._retyped(each) for each in value]
        if kind is not int and kind is not float:
            return value
        if kind is int and not -(2**63) <= value < 2**64:
            raise Rounded
        if kind is float and self._has_large_number and abs(value) >= _LARGEST_EXACT_DECIMAL:
            raise Rounded
        return value if abs(value) in self._numbers else self._as_texts.get(value, value)
