"""Turns Pydantic's errors into places in the user's file, and messages in plain words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

Place = tuple[str | int, ...]  # These are the keys and indexes that lead to a value in a file.

# YAML reads `{token:abc}` and `{TOKEN=abc}` as one key, which then holds a credential.
_RUN_ON = re.compile(r"(?s)([:=]).+")
_PLAIN_WORDS = {
    "missing": "is required",
    "dict_type": "must be a mapping, written as key: value",
    "model_type": "must be a mapping, written as key: value",
    "tuple_type": "must be a list, such as [a, b]",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be one piece of text; put it in quotes",
    "path_type": "must be a path",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number, in digits only",
    "int_type": "must be a whole number, in digits only",
}


def _show_key(key: str) -> str:
    key = _RUN_ON.sub(r"\1...", key)
    return key if key.isprintable() else ascii(key)  # A no-break space would look like indentation.


def problem_of(error: Mapping[str, Any]) -> str:
    """Return the message of one of Pydantic's errors, without the words that it puts before a validator's own."""
    return str(error["msg"]).removeprefix("Value error, ")


def show_place(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{_show_key(step)}" for step in place).removeprefix(".")


def alternatives(annotation: Any) -> list[Any]:
    """Return the types that a field may hold, without `Annotated` and None."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for argument in get_args(annotation) for each in alternatives(argument)]
    return [] if annotation is NoneType else [annotation]


def _follow(model: type[BaseModel], loc: Place) -> tuple[Place, list[str], list[Any]]:
    """Follow an error's location through the model. Return its place in the file, the keys there and its types."""
    place: Place = ()
    keys: list[str] = []
    types: list[Any] = [model]
    for step in loc:
        if len(types) > 1:  # This step names a member of a union, and is not in the file.
            types = [each for each in types if getattr(each, "kind", None) == step] or [Any]
        elif step != "[key]":
            place += (step,)
            if fields := getattr(types[0], "model_fields", None):
                by_key = {field.alias or name: field.annotation for name, field in fields.items()}
                keys, types = list(by_key), alternatives(by_key.get(step, Any))
            else:
                inner = [each for each in get_args(types[0]) if each is not ...]
                types = alternatives(inner[-1] if inner else Any)
    return place, keys, types


def _nearest(key: str, valid: Sequence[str]) -> str | None:
    return next(iter(get_close_matches(key.lower().replace("-", "_"), valid, n=1, cutoff=0.6)), None)


def mistakes(
    model: type[BaseModel], invalid: ValidationError, advice: Mapping[str, str]
) -> Iterator[tuple[Place, str]]:
    """Yield the place of each validation error, with a message for the user."""
    errors = [(error, *_follow(model, error["loc"])) for error in invalid.errors()]
    misspelt = set()  # A misspelt required key is reported once, and not also as missing.
    for error, place, keys, _ in errors:
        if error["type"] == "extra_forbidden":
            key = str(place[-1])
            nearest = _nearest(key, keys)
            misspelt.add((*place[:-1], nearest))
            otherwise = f"did you mean {nearest!r}?" if nearest else f"the keys here are: {', '.join(keys)}"
            yield place, f"unknown key; {advice.get(key, otherwise)}"
    for error, place, _, types in errors:
        problem = _PLAIN_WORDS.get(error["type"], problem_of(error))
        problem = problem.replace("Input should be", "must be")
        if error["type"] == "connector_kind":
            yield _kindless(place, problem, error["input"], [each.kind for each in types])
        elif error["type"] == "string_type" and _RUN_ON.search(str(place[-1])):
            yield place, "has no value; write key: value, with a space after the colon"
        elif error["type"] != "extra_forbidden" and not (error["type"] == "missing" and place in misspelt):
            yield place, problem


def _kindless(place: Place, problem: str, given: Any, kinds: list[str]) -> tuple[Place, str]:
    """Explain a connector or a sink that does not have exactly one of the keys that choose its kind."""
    keys = list(given) if isinstance(given, dict) else []
    for key in keys if set(keys).isdisjoint(kinds) else ():
        if nearest := _nearest(key, kinds) or next((kind for kind in kinds if key.lower().endswith(kind)), None):
            return (*place, key), f"unknown key; did you mean {nearest!r}?"
    return place, f"{problem}; it has: {', '.join(map(_show_key, keys)) or 'no keys'}"
