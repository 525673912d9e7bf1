"""Whatever the models and whatever a handler returns, nothing undeclared or hidden gets out."""

import json
import random
from collections import deque, namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from types import SimpleNamespace
from typing import Annotated, Any, NewType

import pytest
from pydantic import BaseModel, ConfigDict, Json, PlainValidator, SerializeAsAny, create_model, model_serializer

from swarmgate.sdk import Connector, Hidden, Model, Presenter, chart, mermaid, summary, table
from tests.support.servers import asgi_server

HOLDERS = {
    "one": (lambda inner: inner, lambda make: make()),
    "optional": (lambda inner: inner | None, lambda make: make()),
    "list": (lambda inner: list[inner], lambda make: [make(), make()]),
    "mapping": (lambda inner: dict[str, inner], lambda make: {"k": make()}),
}


def wider_instance(model, fields):
    wider = create_model("Wider", __base__=model, extra=(str, ...))
    return wider.model_validate(fields)


CARRIERS = [
    lambda model, fields: fields,
    lambda model, fields: SimpleNamespace(**fields),
    lambda model, fields: make_dataclass("Row", list(fields))(**fields),
    lambda model, fields: namedtuple("Row", list(fields))(**fields),
    wider_instance,
]


def random_model(chance, depth):
    """A model, a maker of values for it, and the paths to redact."""
    fields, makers, redact = {"shown": (str, ...), "inner": (Hidden[str], ...), "covered": (str, ...)}, {}, ["covered"]
    for name in ("left", "right")[: chance.randint(0, 2) if depth else 0]:
        inner, make, paths = random_model(chance, depth - 1)
        annotate, hold = HOLDERS[chance.choice(list(HOLDERS))]
        fields[name], makers[name] = (annotate(inner), ...), (hold, make)
        redact += [f"{name}.{path}" for path in paths]
    model = create_model(f"M{chance.random()}", __base__=Model, **fields)

    def make():
        own = {"shown": "visible", "inner": "LEAK-hidden", "covered": "LEAK-redacted", "extra": "LEAK-undeclared"}
        return chance.choice(CARRIERS)(model, own | {name: hold(inner) for name, (hold, inner) in makers.items()})

    return model, make, redact


async def test_no_planted_value_is_in_any_result_block_or_error(start, stack):
    connector, chance = Connector("random"), random.Random(5)
    for number in range(40):
        model, make, redact = random_model(chance, 3)
        blocks = [table(), mermaid("shown", "covered"), chart("covered", "shown"), summary(repr)]
        presenter = Presenter(model, redact=redact, blocks=blocks, suggest=lambda row: {"next": repr(row)})
        value = chance.choice([make, lambda make=make: [make(), make()]])()
        mistyped = {"shown": {"LEAK-key": "LEAK-mistyped"}, "inner": "LEAK-hidden"}
        connector.query(name=f"good{number}", returns=presenter)(returning(value))
        connector.query(name=f"bad{number}", returns=presenter)(returning(mistyped))
    url = await stack.enter_async_context(asgi_server(connector.app))
    running = await start({"r": {"url": url}}, mask=False)
    async with running.client() as client:
        for name in connector.tools:
            result = await client.call_tool(f"r__{name}", {})
            assert "LEAK" not in result.model_dump_json()
            assert result.is_error == name.startswith("bad")
            assert result.is_error or "visible" in json.dumps(json.loads(result.content[0].text))


def returning(value):
    return lambda: value


class Plain(BaseModel):
    name: str


@dataclass
class Data:
    name: str


class Inner(Model):
    name: str


class Open(Model):
    model_config = ConfigDict(extra="allow")


class Reshaped(Model):
    @model_serializer
    def everything(self):
        return vars(self)


@pytest.mark.filterwarnings("ignore:The '(exclude|repr)' attribute")
@pytest.mark.parametrize(
    "annotation",
    [Any, object, dict, list, dict[str, Any], list[dict], Plain, Data, Open, SerializeAsAny[Inner], Hidden[str] | None,
     list[Annotated[Any, "note"]], Mapping, Sequence, deque, Json, NewType("Bag", dict), namedtuple("Pair", "a b"),
     Annotated[str, PlainValidator(lambda value: value)], Reshaped],
)  # fmt: skip
def test_a_model_that_could_let_anything_through_is_refused(annotation):
    with pytest.raises(TypeError, match=r"Leaky\.field|Open|Reshaped"):
        Presenter(create_model("Leaky", __base__=Model, field=(annotation, ...)))


@pytest.mark.parametrize("options", [{"redact": ["nmae"]}, {"blocks": [table("secret")]}])
def test_a_mistyped_or_hidden_field_in_a_presenter_is_caught_at_the_start(options):
    model = create_model("Person", __base__=Model, name=(str, ...), secret=(Hidden[str], ...))
    with pytest.raises(TypeError, match="shows no field"):
        Presenter(model, **options)
