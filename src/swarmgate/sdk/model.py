"""Models, which declare the fields that may leave the process.

A model through which undeclared data could leave is refused when a presenter is first made for it.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, Json, model_validator
from pydantic.fields import FieldInfo

T = TypeVar("T")
Hidden = Annotated[T, Field(exclude=True, repr=False)]
"""A field that the connector's own code may read, and that never leaves the process."""

_CLOSED: ConfigDict = {"extra": "ignore", "from_attributes": True, "revalidate_instances": "always"}
_UNCHECKED = ("SerializeAsAny", "SkipValidation", "InstanceOf", "PlainValidator")


class Model(BaseModel):
    """The base of every model. It reads a dict, a dataclass or an ORM row, and takes only its declared fields."""

    model_config = ConfigDict(**_CLOSED, hide_input_in_errors=True, validate_by_name=True, validate_assignment=True)

    @model_validator(mode="before")
    @classmethod
    def _read_a_row(cls, value: Any) -> Any:
        # A `sqlite3.Row` is not a mapping and has no attributes, so pydantic cannot read it.
        return dict(value) if isinstance(value, sqlite3.Row) else value


def _visible_fields(model: type[Model]) -> Iterator[tuple[str, Any, str | None]]:
    for name, field in model.model_fields.items():
        if not field.exclude:
            yield name, field.rebuild_annotation(), field.description
    for name, computed in model.model_computed_fields.items():
        getter = getattr(computed.wrapped_property, "fget", None) or computed.wrapped_property.func  # type: ignore[attr-defined]
        yield name, get_type_hints(getter).get("return", Any), computed.description


def _can_hold_anything(annotation: Any) -> bool:
    if annotation in (Any, object, Iterable, Json) or isinstance(annotation, TypeVar):
        return True
    is_collection = isinstance(annotation, type) and issubclass(annotation, Collection)
    return is_collection and not issubclass(annotation, str | bytes | Enum)


def _models_in(annotation: Any, where: str) -> Iterator[type[Model]]:
    """Yield the models that a type contains. Raise TypeError if the type could carry undeclared data."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return
    if origin is Annotated:
        if any(isinstance(each, FieldInfo) and each.exclude for each in arguments[1:]):
            raise TypeError(f"{where}: Hidden must be outermost to hide it, as in Hidden[str | None]")
        if any(type(each).__name__ in _UNCHECKED for each in arguments[1:]):
            raise TypeError(f"{where} skips validation, so undeclared data could leave through it")
        arguments = arguments[:1]
    if hasattr(annotation, "__value__"):  # This is a type alias, such as JsonValue.
        raise TypeError(f"{where} is typed by an alias, which cannot be checked; write the type out")
    if hasattr(annotation, "__supertype__"):  # This is a NewType.
        arguments = (annotation.__supertype__,)
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    elif _can_hold_anything(annotation) or (origin and not arguments):
        raise TypeError(f"{where} can hold anything, so undeclared data could leave through it; give it a Model")
    elif isinstance(annotation, type) and (issubclass(annotation, BaseModel) or is_dataclass(annotation)):
        raise TypeError(f"{where} is a {annotation.__name__}, which must be a swarmgate.sdk.Model")
    for argument in arguments:
        yield from _models_in(argument, where)


def fields_of(model: type[Model], above: tuple[type[Model], ...] = ()) -> dict[str, str | None]:
    """Return the dotted path and description of every field that can leave. Raise TypeError if others could."""
    model.model_rebuild()
    if wrong := [key for key, value in _CLOSED.items() if model.model_config.get(key) != value]:
        raise TypeError(f"{model.__name__} changes {wrong[0]} in its model_config, which could let undeclared data out")
    own = model.__pydantic_decorators__
    if own.model_serializers or any(each.info.mode == "plain" for each in own.field_validators.values()):
        raise TypeError(f"{model.__name__} has a model_serializer or a plain validator, which could let anything out")
    found: dict[str, str | None] = {}
    for name, annotation, description in _visible_fields(model):
        found[name] = description
        for inner in _models_in(annotation, f"{model.__name__}.{name}"):
            if inner not in (*above, model):
                found |= {f"{name}.{path}": text for path, text in fields_of(inner, (*above, model)).items()}
    return found
